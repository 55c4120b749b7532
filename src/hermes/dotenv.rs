//! `.env`, in the dialect of Python's dotenv. Rust's dotenv crates expand a bare `$name`, which
//! would change a secret.

use std::collections::BTreeMap;

pub(super) type Variables = BTreeMap<String, String>;

/// `None` if the values come to more than `max_size` bytes, as they soon do if each line expands the
/// one before it twice.
pub(super) fn parse(mut text: &str, max_size: usize) -> Option<Variables> {
    let mut variables = Variables::new();
    let mut remaining = max_size;
    while let Some(line) = text.trim_start().lines().next() {
        text = text.trim_start();
        if !line.starts_with('#')
            && let Some((name, _)) = line.split_once('=')
            && let Some((value, rest)) = read_value(text.split_once('=')?.1.trim_start_matches([' ', '\t']))
        {
            let value = expand(&value, &variables, remaining)?;
            remaining = remaining.checked_sub(value.len())?;
            // The name may follow `export`.
            variables.extend(name.split_whitespace().last().map(|name| (name.to_owned(), value)));
            text = rest;
        }
        text = text.split_once('\n').map_or("", |(_, rest)| rest);
    }
    Some(variables)
}

/// Returns the value that `text` begins with, and the rest. One in quotes may span lines, and is
/// `None` if they are never closed.
fn read_value(text: &str) -> Option<(String, &str)> {
    let mut chars = text.chars();
    let Some(quote @ ('"' | '\'')) = chars.next() else {
        let line = text.split('\n').next()?;
        let end = [" #", "\t#"].iter().filter_map(|comment| line.find(comment)).min().unwrap_or(line.len());
        let (value, rest) = text.split_at_checked(end)?;
        return Some((value.trim_end().to_owned(), rest));
    };
    let mut value = String::new();
    loop {
        let c = chars.next()?;
        let escaped = match (c, chars.clone().next(), quote) {
            _ if c == quote => return Some((value, chars.as_str())),
            ('\\', Some(next), _) if next == quote || next == '\\' => Some(next),
            ('\\', Some('n'), '"') => Some('\n'),
            ('\\', Some('t'), '"') => Some('\t'),
            _ => None,
        };
        if escaped.is_some() {
            chars.next();
        }
        value.push(escaped.unwrap_or(c));
    }
}

/// `${NAME}` is an earlier line's value, and `${NAME:-x}` has a default. One that only Hermes's
/// environment could fill is left as it is. `None` once the result outgrows `max_size`.
fn expand(mut value: &str, variables: &Variables, max_size: usize) -> Option<String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = value.split_once("${")
        && let Some((inner, after)) = rest.split_once('}')
    {
        let (name, default) =
            inner.split_once(":-").map_or((inner, None), |(name, default)| (name, Some(default)));
        let written = value.strip_prefix(before)?.strip_suffix(after)?;
        expanded.extend([before, variables.get(name).map(String::as_str).or(default).unwrap_or(written)]);
        if expanded.len() > max_size {
            return None;
        }
        value = after;
    }
    Some(expanded + value)
}

#[cfg(test)]
mod tests {
    #[test]
    fn values_are_read_as_pythons_dotenv_reads_them() {
        let text = "# A=no\r\nexport\tA = a$b#c # note\r\nB='x \\' # y\\n' # note\nC=\"${A}\\\\${UNSET}\\t${X:-x}\"\n\
                    D=\r\nE\nF=\"one\nG=two\"\nH='unclosed\nI=after";
        let variables = super::parse(text, 100).unwrap();
        let pairs: Vec<_> = variables.iter().map(|(name, value)| (&**name, &**value)).collect();
        let expected = [
            ("A", "a$b#c"),
            ("B", "x ' # y\\n"),
            ("C", "a$b#c\\${UNSET}\tx"),
            ("D", ""),
            ("F", "one\nG=two"),
            ("I", "after"),
        ];
        assert_eq!(pairs, expected);
    }
}

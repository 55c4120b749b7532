//! `.env`, in the dialect of Python's dotenv. Rust's dotenv crates expand a bare `$name`, which
//! would change a secret.

use std::collections::BTreeMap;

type Variables<'a> = BTreeMap<&'a str, String>;

pub fn parse(mut text: &str) -> Variables<'_> {
    let mut variables = Variables::new();
    while let Some(line) = text.trim_start().lines().next() {
        text = text.trim_start();
        if let Some((name, _)) = line.split_once('=').filter(|_| !line.starts_with('#')) {
            let value;
            (value, text) = read_value(text[name.len() + 1..].trim_start_matches([' ', '\t']));
            // The name may follow `export`.
            let value = expand(&value, &variables);
            variables.extend(name.split_whitespace().last().map(|name| (name, value)));
        }
        text = text.split_once('\n').map_or("", |(_, rest)| rest);
    }
    variables
}

/// Returns the value that `text` begins with, and the rest. One in quotes may span lines.
fn read_value(text: &str) -> (String, &str) {
    let mut chars = text.chars();
    let Some(quote @ ('"' | '\'')) = chars.next() else {
        let end = ["\n", " #", "\t#"].iter().filter_map(|end| text.find(end)).min().unwrap_or(text.len());
        return (text[..end].trim_end().to_owned(), &text[end..]);
    };
    let mut value = String::new();
    while let Some(c) = chars.next().filter(|&c| c != quote) {
        let escaped = match (c, chars.clone().next(), quote) {
            ('\\', Some(next), _) if next == quote || next == '\\' => Some(next),
            ('\\', Some('n'), '"') => Some('\n'),
            ('\\', Some('t'), '"') => Some('\t'),
            _ => None,
        };
        value.push(escaped.inspect(|_| _ = chars.next()).unwrap_or(c));
    }
    (value, chars.as_str())
}

/// `${NAME}` is an earlier line's value, and `${NAME:-x}` has a default. One that only Hermes's
/// environment could fill is left as it is.
fn expand(mut value: &str, variables: &Variables) -> String {
    let mut expanded = String::new();
    while let Some((before, (inner, after))) =
        value.split_once("${").and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
    {
        let (name, default) =
            inner.split_once(":-").map_or((inner, None), |(name, default)| (name, Some(default)));
        let written = &value[before.len()..value.len() - after.len()];
        expanded.extend([before, variables.get(name).map(String::as_str).or(default).unwrap_or(written)]);
        value = after;
    }
    expanded + value
}

#[cfg(test)]
mod tests {
    #[test]
    fn values_are_read_as_pythons_dotenv_reads_them() {
        let text = "# A=no\r\nexport\tA = a$b#c # note\r\nB='x \\' # y\\n' # note\nC=\"${A}\\\\${UNSET}\\t${X:-x}\"\n\
                    D=\r\nE\nF=\"one\nG=two\"";
        let variables = super::parse(text);
        let pairs: Vec<_> = variables.iter().map(|(name, value)| (*name, &**value)).collect();
        let expected = [
            ("A", "a$b#c"),
            ("B", "x ' # y\\n"),
            ("C", "a$b#c\\${UNSET}\tx"),
            ("D", ""),
            ("F", "one\nG=two"),
        ];
        assert_eq!(pairs, expected);
    }
}

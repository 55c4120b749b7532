//! `.env`, in the dialect of Python's dotenv. Rust's dotenv crates expand a bare `$name`, which
//! would change a secret.

use std::collections::BTreeMap;

/// `${NAME}` stands for an earlier line's value. Any other is left as it is.
pub fn parse(text: &str) -> BTreeMap<&str, String> {
    let mut variables = BTreeMap::<&str, String>::new();
    for line in text.lines().map(str::trim).filter(|line| !line.starts_with('#')) {
        let Some((name, value)) = line.strip_prefix("export ").unwrap_or(line).split_once('=') else {
            continue;
        };
        let expand =
            |value: String, (name, known): (&&str, &String)| value.replace(&format!("${{{name}}}"), known);
        let value = variables.iter().fold(unquote(value.trim_start()), expand);
        variables.insert(name.trim(), value);
    }
    variables
}

fn unquote(value: &str) -> String {
    let mut chars = value.chars().peekable();
    let Some(quote) = chars.next_if(|c| matches!(c, '"' | '\'')) else {
        let comment = [" #", "\t#"].iter().filter_map(|start| value.find(start)).min();
        return value[..comment.unwrap_or(value.len())].trim_end().to_owned();
    };
    let mut text = String::new();
    while let Some(c) = chars.next_if(|&c| c != quote) {
        text.push(chars.next_if(|&next| c == '\\' && (next == quote || next == '\\')).unwrap_or(c));
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn values_are_read_as_pythons_dotenv_reads_them() {
        let text =
            "# A=no\r\nexport A = a$b#c # note\r\nB='x \\' # y' # note\nC=\"${A}\\\\${UNSET}\"\nD=\nE\n";
        let variables = super::parse(text);
        let pairs: Vec<_> = variables.iter().map(|(name, value)| (*name, &**value)).collect();
        assert_eq!(pairs, [("A", "a$b#c"), ("B", "x ' # y"), ("C", "a$b#c\\${UNSET}"), ("D", "")]);
    }
}

//! The notation for a command's arguments, read into the tree that COMMAND DOCS shows.
//!
//! `name` is a value and `TOKEN` a keyword. `[ ]` is optional, `( )` groups, `|` separates
//! choices, and `...` repeats what it follows.

/// Values with these names are numbers.
const INTEGERS: [&str; 7] = [
    "bits",
    "count",
    "id",
    "index",
    "milliseconds",
    "protover",
    "seconds",
];

/// One node of the tree.
#[derive(Debug, Default, PartialEq)]
pub struct Argument {
    pub name: String,
    /// Redis's word for it: `string`, `integer`, `pattern`, `pure-token`, `block` or `oneof`.
    pub kind: &'static str,
    pub token: Option<&'static str>,
    pub optional: bool,
    pub multiple: bool,
    pub children: Vec<Argument>,
}

/// The notation is from our own table, so it is taken to be well formed.
pub fn parse(mut syntax: &'static str) -> Vec<Argument> {
    sequence(&mut syntax)
}

/// Arguments up to a `|`, a closing bracket or the end.
fn sequence(rest: &mut &'static str) -> Vec<Argument> {
    let mut arguments = Vec::new();
    loop {
        *rest = rest.trim_start();
        let mut argument = match rest.chars().next() {
            None | Some('|' | ']' | ')') => return arguments,
            Some(bracket @ ('[' | '(')) => Argument {
                optional: bracket == '[',
                ..group(rest)
            },
            Some(_) => word(rest),
        };
        if let Some(after) = rest.strip_prefix("...") {
            argument.multiple = true;
            *rest = after;
        }
        arguments.push(argument);
    }
}

/// A value, or a keyword if it has capitals.
fn word(rest: &mut &'static str) -> Argument {
    let word;
    (word, *rest) = rest.split_at(rest.find([' ', '|', ']', ')', '.']).unwrap_or(rest.len()));
    let name = word.to_lowercase();
    let kind = match word {
        _ if word != name => "pure-token",
        _ if INTEGERS.contains(&word) => "integer",
        "pattern" => "pattern",
        _ => "string",
    };
    Argument {
        token: (word != name).then_some(word),
        name,
        kind,
        ..Argument::default()
    }
}

/// From an opening bracket to its closing one.
fn group(rest: &mut &'static str) -> Argument {
    let mut choices = Vec::new();
    while choices.is_empty() || rest.starts_with('|') {
        *rest = &rest[1..];
        choices.push(block(sequence(rest)));
    }
    *rest = &rest[1..];
    gathered("oneof", choices)
}

/// Several arguments as one. A keyword at the front becomes the token of what follows it.
fn block(mut arguments: Vec<Argument>) -> Argument {
    match arguments.as_slice() {
        [first, second, ..] if first.kind == "pure-token" && second.token.is_none() => Argument {
            token: arguments.remove(0).token,
            ..gathered("block", arguments)
        },
        _ => gathered("block", arguments),
    }
}

/// The `children` as one argument of this kind, unless there is only one.
fn gathered(kind: &'static str, mut children: Vec<Argument>) -> Argument {
    if children.len() == 1 {
        return children.remove(0);
    }
    let name = Vec::from_iter(children.iter().map(|child| child.name.as_str())).join("-");
    Argument {
        name,
        kind,
        children,
        ..Argument::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outline(arguments: &[Argument]) -> String {
        let one = |Argument {
                       kind,
                       token,
                       optional,
                       multiple,
                       children,
                       ..
                   }: &Argument| {
            let marks =
                [("?", optional), ("+", multiple)].map(|(mark, on)| if *on { mark } else { "" });
            format!(
                "{}{kind}{}<{}>",
                token.unwrap_or(""),
                marks.concat(),
                outline(children)
            )
        };
        Vec::from_iter(arguments.iter().map(one))
            .join(" ")
            .replace("<>", "")
    }

    #[test]
    fn the_notation_becomes_a_tree() {
        let cases = [
            ("", ""),
            ("channel [pattern...]", "string pattern?+"),
            ("[LIMIT count]", "LIMITinteger?"),
            ("(a b)...", "block+<string string>"),
            ("[ON|OFF]", "oneof?<ONpure-token OFFpure-token>"),
            (
                "[index [AUTH user pass]]",
                "block?<integer AUTHblock?<string string>>",
            ),
        ];
        for (syntax, expected) in cases {
            assert_eq!(outline(&parse(syntax)), expected, "{syntax}");
        }
    }
}

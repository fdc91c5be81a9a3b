//! What takes a match's place, in the syntax of Java's `replaceAll`.

use super::{Groups, Search};

#[derive(Debug, Clone)]
enum Piece {
    Literal(String),
    Group(usize),
}

/// Text with `$1` and `${name}` for groups, in which `\` quotes the next character.
#[derive(Debug, Clone, Default)]
pub(crate) struct Replacement(Vec<Piece>);

impl Replacement {
    pub(crate) fn parse(mut rest: &str, search: &Search) -> Result<Self, String> {
        let mut pieces = Vec::new();
        while let Some(first) = take_char(&mut rest) {
            let literal = match first {
                '$' => {
                    pieces.push(Piece::Group(take_group(&mut rest, search)?));
                    continue;
                }
                '\\' => take_char(&mut rest).ok_or("ends with a backslash that quotes nothing")?,
                other => other,
            };
            match pieces.last_mut() {
                Some(Piece::Literal(text)) => text.push(literal),
                _ => pieces.push(Piece::Literal(literal.into())),
            }
        }
        Ok(Self(pieces))
    }

    pub(super) fn last_group(&self) -> usize {
        self.0.iter().map(|piece| if let Piece::Group(group) = piece { *group } else { 0 }).max().unwrap_or(0)
    }

    pub(super) fn pieces<'a>(&'a self, bytes: &'a [u8], groups: &Groups) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Literal(text) => Some(text.as_bytes()),
            Piece::Group(group) => bytes.get(groups.get(*group)?),
        })
    }
}

fn take_char(rest: &mut &str) -> Option<char> {
    rest.chars().next().inspect(|first| *rest = &rest[first.len_utf8()..])
}

/// Takes what follows a `$`.
fn take_group(rest: &mut &str, search: &Search) -> Result<usize, String> {
    if let Some((name, after)) = rest.strip_prefix('{').and_then(|rest| rest.split_once('}')) {
        *rest = after;
        let group = search.translation.group_named(name);
        return group.ok_or_else(|| format!("has ${{{name}}}, but the pattern has no group of that name"));
    }
    match super::syntax::take_group_number(rest, search.group_count()) {
        Some(group) if group <= search.group_count() => Ok(group),
        Some(group) => Err(format!("has ${group}, but the pattern has no group {group}")),
        None => Err(r"has a $ that names no group; a dollar sign is written \\$".into()),
    }
}

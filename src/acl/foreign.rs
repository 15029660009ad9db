//! Commands that are not in our table, for an extension that has another server run them.
//!
//! They have no bit in a selector, so its rules are read one by one, and the last that fits decides.

use super::Categories;

pub struct ForeignCommand<'a> {
    /// In lower case: `get` or `object|freq`.
    pub name: &'a [u8],
    /// `None` if they are not known.
    pub categories: Option<Categories>,
    pub first_arg: Option<&'a [u8]>,
}

impl ForeignCommand<'_> {
    /// Whether the rule `+name` or `-name` is about it. In doubt, only one that forbids is.
    pub(super) fn falls_under(&self, name: &[u8], allows: bool) -> bool {
        if let Some(category) = name.strip_prefix(b"@") {
            let category = Categories::named(category).unwrap_or(Categories::empty());
            return self
                .categories
                .map_or(!allows, |own| own.intersects(category));
        }
        let is_parent = matches!(self.name.strip_prefix(name), Some([b'|', ..]));
        let has_first_arg = match (name.strip_prefix(self.name), self.first_arg) {
            (Some([b'|', ..]), Some(given)) if given.contains(&0) => !allows,
            (Some([b'|', listed @ ..]), Some(given)) => listed.eq_ignore_ascii_case(given),
            _ => false,
        };
        name == self.name || is_parent || has_first_arg
    }
}

//! Rules in the order they were given, found by name without a walk of the list.

use std::collections::BTreeMap;

#[derive(Clone)]
pub struct RuleList<V> {
    /// Each rule carries its place in the order.
    by_name: BTreeMap<Vec<u8>, (u64, V)>,
    next_place: u64,
}

impl<V> Default for RuleList<V> {
    fn default() -> Self {
        Self {
            by_name: BTreeMap::new(),
            next_place: 0,
        }
    }
}

impl<V> RuleList<V> {
    pub fn get(&self, name: &[u8]) -> Option<&V> {
        self.by_name.get(name).map(|(_, value)| value)
    }

    /// The rule called `name`, which is appended as `value` if there is none.
    pub fn get_or_push(&mut self, name: &[u8], value: V) -> &mut V {
        self.next_place += 1;
        &mut self
            .by_name
            .entry(name.to_vec())
            .or_insert((self.next_place, value))
            .1
    }

    /// Returns whether there was such a rule.
    pub fn remove(&mut self, name: &[u8]) -> bool {
        self.by_name.remove(name).is_some()
    }

    pub fn remove_prefixed(&mut self, prefix: &[u8]) {
        let following = self.by_name.range(prefix.to_vec()..).map(|(name, _)| name);
        for name in Vec::from_iter(
            following
                .take_while(|name| name.starts_with(prefix))
                .cloned(),
        ) {
            self.by_name.remove(&name);
        }
    }

    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    /// The value of the last rule that passes `test`.
    pub fn last_where(&self, test: impl Fn(&[u8], &V) -> bool) -> Option<&V> {
        let passing = self
            .by_name
            .iter()
            .filter(|(name, (_, value))| test(name, value));
        let (_, (_, value)) = passing.max_by_key(|(_, (place, _))| place)?;
        Some(value)
    }

    pub fn unordered_names(&self) -> impl Iterator<Item = &[u8]> {
        self.by_name.keys().map(Vec::as_slice)
    }

    pub fn in_order(&self) -> impl Iterator<Item = (&[u8], &V)> {
        let mut rules = Vec::from_iter(&self.by_name);
        rules.sort_unstable_by_key(|(_, (place, _))| place);
        rules
            .into_iter()
            .map(|(name, (_, value))| (name.as_slice(), value))
    }
}

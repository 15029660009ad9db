//! A request's arguments (Redis: `c->argv`), as ranges into the bytes that were read.

use std::ops::{Index, Range};

use super::buffer::reserve_gently;

/// The arguments of one request. The command's name is the first.
#[derive(Clone, Copy)]
pub struct Argv<'a> {
    bytes: &'a [u8],
    ranges: &'a [Range<u32>],
    resumed_at: Option<u32>,
}

impl<'a> Argv<'a> {
    #[inline]
    pub(super) fn new(bytes: &'a [u8], ranges: &'a [Range<u32>]) -> Self {
        Self {
            bytes,
            ranges,
            resumed_at: None,
        }
    }

    /// The same request, for a command that has already dealt with the arguments before `at`.
    pub fn resume_at(&self, at: usize) -> Self {
        Self {
            resumed_at: Some(at as u32),
            ..*self
        }
    }

    /// Where its command left off, unless this is the first call.
    pub fn resumed_at(&self) -> Option<usize> {
        self.resumed_at.map(|at| at as usize)
    }

    pub fn len(&self) -> usize {
        self.ranges.len()
    }

    pub fn get(&self, at: usize) -> Option<&'a [u8]> {
        self.ranges.get(at).map(|range| slice(self.bytes, range))
    }

    /// The arguments from position `first` on.
    pub fn from(&self, first: usize) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone + use<'a> {
        let bytes = self.bytes;
        self.ranges[first.min(self.len())..]
            .iter()
            .map(move |range| slice(bytes, range))
    }

    /// Whether the argument at `at` is there and is `keyword`, in any letter case.
    pub fn is(&self, at: usize, keyword: &str) -> bool {
        self.get(at)
            .is_some_and(|word| word.eq_ignore_ascii_case(keyword.as_bytes()))
    }
}

impl Index<usize> for Argv<'_> {
    type Output = [u8];

    #[inline]
    fn index(&self, at: usize) -> &[u8] {
        slice(self.bytes, &self.ranges[at])
    }
}

#[inline]
fn slice<'a>(bytes: &'a [u8], range: &Range<u32>) -> &'a [u8] {
    &bytes[range.start as usize..range.end as usize]
}

/// Arguments that outlive the read buffer, such as those of the commands queued by MULTI.
#[derive(Default)]
pub struct OwnedArgv {
    bytes: Vec<u8>,
    ranges: Vec<Range<u32>>,
}

/// One request, made of these words.
impl<'a> FromIterator<&'a [u8]> for OwnedArgv {
    fn from_iter<Words: IntoIterator<Item = &'a [u8]>>(words: Words) -> Self {
        let mut request = Self::default();
        words.into_iter().for_each(|word| request.push(word));
        request
    }
}

impl OwnedArgv {
    pub fn len(&self) -> usize {
        self.ranges.len()
    }

    /// The bytes held.
    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(self.ranges.as_slice())
    }

    /// The bytes reserved.
    pub fn memory(&self) -> usize {
        self.bytes.capacity() + self.ranges.capacity() * size_of::<Range<u32>>()
    }

    /// Appends a copy of `argv`. The caller keeps the total under 4 GiB.
    pub fn extend(&mut self, argv: &Argv) {
        argv.from(0).for_each(|argument| self.push(argument));
    }

    fn push(&mut self, argument: &[u8]) {
        let start = self.bytes.len() as u32;
        reserve_gently(&mut self.bytes, argument.len());
        self.bytes.extend_from_slice(argument);
        self.ranges.push(start..self.bytes.len() as u32);
    }

    /// Appends `requests`, which make up `bytes` from end to end, with their framing.
    #[inline]
    pub fn extend_verbatim<'a>(
        &mut self,
        bytes: &[u8],
        requests: impl ExactSizeIterator<Item = Argv<'a>>,
    ) {
        let mut start = self.bytes.len() as u32;
        reserve_gently(&mut self.bytes, bytes.len());
        self.bytes.extend_from_slice(bytes);
        self.ranges.reserve(3 * requests.len());
        for argv in requests {
            let moved = |range: &Range<u32>| start + range.start..start + range.end;
            self.ranges.extend(argv.ranges.iter().map(moved));
            start += argv.bytes.len() as u32;
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// All the arguments, as one request.
    pub fn whole(&self) -> Argv<'_> {
        self.argv(0..self.len())
    }

    /// The arguments at `positions`, as one request.
    pub fn argv(&self, positions: Range<usize>) -> Argv<'_> {
        Argv::new(&self.bytes, &self.ranges[positions])
    }
}

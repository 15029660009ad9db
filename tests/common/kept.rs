//! A message as a reader of `__since__` gets it.

use super::Value;

#[derive(Debug)]
pub struct Kept {
    pub epoch: String,
    pub number: u64,
    pub payload: String,
}

impl Kept {
    pub fn id(&self) -> String {
        format!("{}-{}", self.epoch, self.number)
    }
}

impl From<Value> for Kept {
    #[track_caller]
    fn from(frame: Value) -> Self {
        let ["message", name, text] = frame.texts()[..] else {
            panic!("{frame:.200} is no message")
        };
        assert!(name.starts_with("__since__:"), "it came under {name}");
        let (id, payload) = text.split_once(' ').unwrap();
        let (epoch, number) = id.split_once('-').unwrap();
        Self {
            epoch: epoch.into(),
            number: number.parse().unwrap(),
            payload: payload.into(),
        }
    }
}

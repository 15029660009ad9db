//! Hands the answer to each of the topology's questions to the file that judges it.

use super::Topology;
use super::identity::Identity;
use crate::relay::link::{LinkId, Question};
use crate::resp::reply::Value;

impl Topology {
    /// Takes the reply to a question. An error says why the link is of no more use.
    pub fn take_answer(
        &mut self,
        id: LinkId,
        question: Question,
        reply: Value,
    ) -> Result<(), String> {
        if matches!(question, Question::Greeting | Question::Role) && self.is_main_link(id) {
            self.identity = Identity::in_greeting(reply).or(self.identity.take());
        }
        match question {
            Question::Greeting => self.greeted(id, reply)?,
            Question::Login => self.logged_in(id, reply.error()),
            Question::Limit(limit) => self.learn_limit(id, limit, reply),
            Question::Role => self.learn_role(id, reply)?,
            Question::OwnSlots => self.learn_own_slots(id, reply),
            Question::Members => self.learn_members(id, reply),
            Question::Slots => self.learn_slots(id, reply)?,
            Question::Info | Question::IsAecast => self.learn_kind(id, question, reply),
            // Redis leaves this refusal out, and the missing answer would look like a pause.
            Question::ProbeLogin if !matches!(reply, Value::Map(_)) => {
                return Err("it refuses the login".into());
            }
            Question::IsRunning | Question::ProbeLogin | Question::Multi | Question::Trial(_) => {
                self.take_probes_answer(id, question, reply)
            }
            Question::Master => self.learn_master(id, reply)?,
        }
        Ok(())
    }
}

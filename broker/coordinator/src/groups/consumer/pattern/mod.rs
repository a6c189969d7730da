//! The regular expressions that members subscribe with, matched against whole topic names.
//!
//! They are RE2/J's, which [`syntax`] reads. Matching takes time in proportion to the name's length
//! times the expression's size, and that size is limited.

mod class;
mod syntax;
#[cfg(test)]
mod tests;

use regex_automata::nfa::thompson::pikevm::{Cache, PikeVM};
use regex_automata::nfa::thompson::{Compiler, Config, WhichCaptures};
use regex_automata::{Anchored, Input};
use regex_syntax::hir::{Hir, Look};

/// The most characters, classes and operators, with counted repetitions written out.
pub const MAX_SIZE: usize = 8_192;

/// Why an expression is refused.
pub type Invalid = &'static str;

#[derive(Debug)]
pub struct Pattern {
    machine: PikeVM,
    cache: Cache,
}

impl Pattern {
    pub fn new(expression: &str) -> Result<Self, Invalid> {
        let whole = Hir::concat(vec![syntax::parse(expression)?, Hir::look(Look::End)]);
        let config = Config::new().which_captures(WhichCaptures::None);
        let states = Compiler::new().configure(config).build_from_hir(&whole);
        let machine = states.and_then(PikeVM::new_from_nfa);
        let machine = machine.map_err(|_| syntax::TOO_LARGE)?;
        let cache = machine.create_cache();
        Ok(Self { machine, cache })
    }

    pub fn matches(&mut self, name: &str) -> bool {
        let input = Input::new(name).anchored(Anchored::Yes);
        self.machine.is_match(&mut self.cache, input)
    }

    /// The most steps that matching this name takes.
    pub fn cost_of(&self, name: &str) -> usize {
        name.len() * self.machine.get_nfa().states().len()
    }
}

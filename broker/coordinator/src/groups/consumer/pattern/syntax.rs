//! RE2/J's syntax. The regex crate's is close to it, but refuses `\Q`, `{` and more, and gives
//! `\<`, `[a&&b]` and `[[a]]` other meanings.

use regex_syntax::hir::{Hir, Look, Repetition};

use super::class::{self, Set};
use super::{Invalid, MAX_SIZE};

pub const TOO_LARGE: Invalid = "it is too large";
const BAD_ESCAPE: Invalid = "invalid escape sequence";
const BAD_CLASS: Invalid = "invalid character class range";
const TOO_DEEP: Invalid = "it nests too deeply";
const BAD_GROUP: Invalid = "invalid or unsupported Perl syntax";

const MAX_COUNT: u32 = 1_000;
/// Of groups, and of repetitions of repetitions. Reading and compiling both recurse.
const MAX_DEPTH: usize = 50;

pub fn parse(expression: &str) -> Result<Hir, Invalid> {
    let mut parser = Parser {
        rest: expression,
        ignores_case: false,
        size: 0,
        stacked_count: 0,
        group_names: crate::Set::default(),
    };
    let parsed = parser.alternatives(0)?;
    match parser.rest {
        "" => Ok(parsed),
        _ => Err("unexpected )"),
    }
}

struct Parser<'a> {
    rest: &'a str,
    /// The other flags concern line ends and greed, which cannot matter to a whole topic name.
    ignores_case: bool,
    size: usize,
    /// Repetitions that a change of flags or an empty quote let follow another.
    stacked_count: usize,
    group_names: crate::Set<&'a str>,
}

impl<'a> Parser<'a> {
    fn take(&mut self, prefix: &str) -> bool {
        let rest = self.rest.strip_prefix(prefix);
        rest.map(|rest| self.rest = rest).is_some()
    }

    fn take_until(&mut self, end: &str) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_once(end)?;
        Some(taken)
    }

    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    fn grow(&mut self, size: usize) -> Result<(), Invalid> {
        self.size += size;
        (self.size <= MAX_SIZE).then_some(()).ok_or(TOO_LARGE)
    }

    fn alternatives(&mut self, depth: usize) -> Result<Hir, Invalid> {
        let mut alternatives = vec![self.sequence(depth)?];
        while self.take("|") {
            self.grow(1)?;
            alternatives.push(self.sequence(depth)?);
        }
        Ok(Hir::alternation(alternatives))
    }

    fn sequence(&mut self, depth: usize) -> Result<Hir, Invalid> {
        let mut items = Vec::new();
        let mut size_before_last = self.size;
        let (mut is_repeated, mut follows_operator) = (false, false);
        while !self.rest.is_empty() && !self.rest.starts_with(['|', ')']) {
            let size_before = self.size;
            // RE2/J counts a plain `{` as an operator here.
            let is_operator = self.rest.starts_with(['*', '+', '?', '{']);
            let follows_operator = std::mem::replace(&mut follows_operator, is_operator);
            if let Some((min, max)) = self.repetition()? {
                let repeated = (items.pop()).ok_or("missing argument to repetition operator")?;
                self.stacked_count += usize::from(std::mem::replace(&mut is_repeated, true));
                if follows_operator {
                    return Err("invalid nested repetition operator");
                } else if self.stacked_count > MAX_DEPTH {
                    return Err(TOO_DEEP);
                }
                let copies = max.unwrap_or(min).max(1) as usize;
                self.grow((self.size - size_before_last) * (copies - 1) + copies)?;
                let (greedy, sub) = (!self.take("?"), Box::new(repeated));
                items.push(Hir::repetition(Repetition {
                    min,
                    max,
                    greedy,
                    sub,
                }));
            } else if self.take(r"\Q") {
                let quoted = self.take_until(r"\E");
                for character in quoted
                    .unwrap_or_else(|| std::mem::take(&mut self.rest))
                    .chars()
                {
                    (size_before_last, is_repeated) = (self.size, false);
                    self.grow(1)?;
                    items.push(class::to_hir(self.range(character, character)));
                }
            } else if let Some(item) = self.item(depth)? {
                (size_before_last, is_repeated) = (size_before, false);
                self.grow(1)?;
                items.push(item);
            }
        }
        Ok(Hir::concat(items))
    }

    /// A `{` that starts no count is a plain character.
    fn repetition(&mut self) -> Result<Option<(u32, Option<u32>)>, Invalid> {
        for (operator, counts) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.take(operator) {
                return Ok(Some(counts));
            }
        }
        let counts = || {
            let inside = self.rest.strip_prefix('{')?;
            let end = inside.find(|c: char| c != ',' && !c.is_ascii_digit())?;
            let (counts, rest) = (&inside[..end], inside[end..].strip_prefix('}')?);
            let count = |digits: &str| {
                let is_count = digits == "0" || digits.starts_with(|c| ('1'..='9').contains(&c));
                (is_count && !digits.contains(',')).then(|| digits.parse().unwrap_or(u32::MAX))
            };
            let (min, max) = counts.split_once(',').unwrap_or((counts, counts));
            let max = if max.is_empty() {
                None
            } else {
                Some(count(max)?)
            };
            Some((count(min)?, max, rest))
        };
        match counts() {
            Some((min, max, rest)) if (min..=MAX_COUNT).contains(&max.unwrap_or(min)) => {
                self.rest = rest;
                Ok(Some((min, max)))
            }
            Some(_) => Err("invalid repeat count"),
            None => Ok(None),
        }
    }

    /// `None` is a change of flags.
    fn item(&mut self, depth: usize) -> Result<Option<Hir>, Invalid> {
        for (sign, look) in [
            ("^", Look::Start),
            ("$", Look::End),
            (r"\A", Look::Start),
            (r"\z", Look::End),
            (r"\b", Look::WordAscii),
            (r"\B", Look::WordAsciiNegate),
        ] {
            if self.take(sign) {
                return Ok(Some(Hir::look(look)));
            }
        }
        let set = if self.take("(") {
            return self.group(depth);
        } else if self.take(".") {
            Set::MAX
        } else if self.take("[") {
            self.brackets()?
        } else if let Some(set) = self.escaped_class()? {
            set
        } else {
            let character = self.character()?;
            self.range(character, character)
        };
        Ok(Some(class::to_hir(set)))
    }

    fn group(&mut self, depth: usize) -> Result<Option<Hir>, Invalid> {
        let outside = self.ignores_case;
        if self.take("?P<") || self.take("?<") {
            let is_word = |c| class::one(c) & class::WORD != 0;
            let name = self.take_until(">");
            let name = name.filter(|name| !name.is_empty() && name.chars().all(is_word));
            if !(self.group_names).insert(name.ok_or("invalid named capture")?) {
                return Err("duplicate capture group name");
            }
        } else if self.take("?") {
            let (mut sets, mut lacks_flag) = (true, false);
            loop {
                match self.next() {
                    Some('i') => (self.ignores_case, lacks_flag) = (sets, false),
                    Some('m' | 's' | 'U') => lacks_flag = false,
                    Some('-') if sets => (sets, lacks_flag) = (false, true),
                    Some(')') if !lacks_flag => return Ok(None),
                    Some(':') if !lacks_flag => break,
                    _ => return Err(BAD_GROUP),
                }
            }
        }
        if depth == MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        let inside = self.alternatives(depth + 1)?;
        self.ignores_case = outside;
        self.take(")")
            .then_some(Some(inside))
            .ok_or("missing closing )")
    }

    fn brackets(&mut self) -> Result<Set, Invalid> {
        let is_negated = self.take("^");
        // A `]` in first place is a plain character.
        let mut set = self.part_of_brackets()?;
        while !self.take("]") {
            set |= self.part_of_brackets()?;
        }
        Ok(if is_negated { !set } else { set })
    }

    fn part_of_brackets(&mut self) -> Result<Set, Invalid> {
        if self.rest.starts_with("[:]") {
            return Err(BAD_CLASS);
        } else if let Some(inside) = self.rest.strip_prefix("[:") {
            // A search that finds nothing reads all the rest, so it counts.
            self.grow(inside.find(":]").unwrap_or(inside.len()) / 64)?;
            if let Some((name, rest)) = inside.split_once(":]") {
                self.rest = rest;
                return self.named(name, class::posix, false);
            }
        }
        if let Some(set) = self.escaped_class()? {
            return Ok(set);
        }
        let first = self.character()?;
        let is_range = !self.rest.starts_with("-]") && self.take("-");
        let last = if is_range { self.character()? } else { first };
        (first <= last)
            .then(|| self.range(first, last))
            .ok_or(BAD_CLASS)
    }

    fn escaped_class(&mut self) -> Result<Option<Set>, Invalid> {
        let [b'\\', letter, ..] = *self.rest.as_bytes() else {
            return Ok(None);
        };
        let is_negated = letter.is_ascii_uppercase();
        let set = match letter.to_ascii_lowercase() {
            b'd' => Some(class::DIGITS),
            b's' => Some(class::SPACE),
            b'w' => Some(class::WORD),
            b'p' => None,
            _ => return Ok(None),
        };
        self.rest = &self.rest[2..];
        if let Some(set) = set {
            return Ok(Some(self.cased(set, is_negated)));
        }
        // Looking one up costs about as much as compiling this many characters.
        self.grow(32)?;
        let name = match self.next().ok_or(BAD_CLASS)? {
            '{' => self.take_until("}").ok_or(BAD_CLASS)?.to_owned(),
            letter => letter.to_string(),
        };
        self.named(&name, class::unicode, is_negated).map(Some)
    }

    fn named(
        &self,
        name: &str,
        find: fn(&str) -> Option<Set>,
        is_negated: bool,
    ) -> Result<Set, Invalid> {
        let opposite = name.strip_prefix('^');
        let (name, is_negated) = (opposite.unwrap_or(name), is_negated != opposite.is_some());
        let set = find(name).ok_or(BAD_CLASS)?;
        Ok(match name {
            // RE2/J's table of this one's other cases has only two letters.
            "Ll" if self.ignores_case => {
                let set = set | class::one('K') | class::one('S');
                if is_negated { !set } else { set }
            }
            _ => self.cased(set, is_negated),
        })
    }

    fn range(&self, first: char, last: char) -> Set {
        match self.ignores_case {
            true => class::range_in_any_case(first, last),
            false => class::range(first, last),
        }
    }

    fn cased(&self, mut set: Set, is_negated: bool) -> Set {
        if self.ignores_case {
            set = class::with_both_cases(set);
        }
        if is_negated { !set } else { set }
    }

    /// One character, plain or escaped.
    fn character(&mut self) -> Result<char, Invalid> {
        match self.next().ok_or("missing closing ]")? {
            '\\' => self.escaped().ok_or(BAD_ESCAPE),
            plain => Ok(plain),
        }
    }

    fn escaped(&mut self) -> Option<char> {
        let number = |digits: &str, radix| {
            let code = u32::from_str_radix(digits, radix).ok();
            char::from_u32(match code.filter(|_| !digits.starts_with('+'))? {
                // A surrogate is no `char`, and as far from ASCII as its neighbour.
                0xd800..0xe000 => 0xd7ff,
                code => code,
            })
        };
        let octal = self.rest.bytes().take(3);
        let octal_count = octal.take_while(|it| matches!(it, b'0'..=b'7')).count();
        // One digit other than 0 would refer back to a group.
        if octal_count > 1 || self.rest.starts_with('0') {
            let digits;
            (digits, self.rest) = self.rest.split_at(octal_count);
            return number(digits, 8);
        }
        match self.next()? {
            'x' if self.take("{") => number(self.take_until("}")?, 16),
            'x' => number(&String::from_iter([self.next()?, self.next()?]), 16),
            'a' => Some('\x07'),
            'f' => Some('\x0c'),
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            'v' => Some('\x0b'),
            other => (!other.is_ascii_alphanumeric()).then_some(other),
        }
    }
}

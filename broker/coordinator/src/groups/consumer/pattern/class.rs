//! Sets of characters. Topic names are ASCII, so a set is one bit for each of those.

use regex_syntax::hir::{Class, ClassBytes, ClassBytesRange, Hir, HirKind};

pub type Set = u128;

pub const DIGITS: Set = range('0', '9');
const UPPER: Set = range('A', 'Z');
const LOWER: Set = range('a', 'z');
const LETTERS: Set = UPPER | LOWER;
pub const WORD: Set = DIGITS | LETTERS | one('_');
pub const SPACE: Set = range('\t', '\n') | range('\x0c', '\r') | one(' ');

pub const fn range(first: char, last: char) -> Set {
    Set::MAX.unbounded_shl(first as u32) & !Set::MAX.unbounded_shl(last as u32 + 1)
}

pub const fn one(character: char) -> Set {
    range(character, character)
}

pub fn with_both_cases(set: Set) -> Set {
    const CASE_DISTANCE: u8 = b'a' - b'A';
    set | (set & UPPER) << CASE_DISTANCE | (set & LOWER) >> CASE_DISTANCE
}

/// With the ASCII letters that the range's other characters are a case of.
pub fn range_in_any_case(first: char, last: char) -> Set {
    let twins = [('\u{17f}', 's'), ('\u{212a}', 'k')].into_iter();
    let twins = twins.filter(|(other, _)| (first..=last).contains(other));
    with_both_cases(twins.fold(range(first, last), |set, (_, twin)| set | one(twin)))
}

/// `[:name:]`
pub fn posix(name: &str) -> Option<Set> {
    Some(match name {
        "alnum" => DIGITS | LETTERS,
        "alpha" => LETTERS,
        "ascii" => Set::MAX,
        "blank" => one('\t') | one(' '),
        "cntrl" => !range(' ', '~'),
        "digit" => DIGITS,
        "graph" => range('!', '~'),
        "lower" => LOWER,
        "print" => range(' ', '~'),
        "punct" => range('!', '~') & !(DIGITS | LETTERS),
        "space" => SPACE | one('\x0b'),
        "upper" => UPPER,
        "word" => WORD,
        "xdigit" => DIGITS | range('A', 'F') | range('a', 'f'),
        _ => return None,
    })
}

/// `\p{name}`: a general category or a script.
pub fn unicode(name: &str) -> Option<Set> {
    let is_name = |c: char| c.is_ascii_alphabetic() || c == '_';
    if !name.starts_with(|c: char| c.is_ascii_uppercase()) || !name.chars().all(is_name) {
        return None;
    }
    let property = match name {
        "Any" => return Some(Set::MAX),
        "Cs" | "Unknown" | "Yi" => return Some(0),
        "Cn" | "LC" => return None,
        _ if name.len() <= 2 => "gc",
        _ => "sc",
    };
    let class = regex_syntax::parse(&format!(r"\p{{{property}={name}}}")).ok()?;
    Some(match class.kind() {
        HirKind::Class(Class::Unicode(class)) => (class.iter())
            .take_while(|part| part.start().is_ascii())
            .fold(0, |set, part| set | range(part.start(), part.end())),
        // A class of one character, and none of those is ASCII.
        _ => 0,
    })
}

pub fn to_hir(mut set: Set) -> Hir {
    let mut ranges = Vec::new();
    while set != 0 {
        let first = set.trailing_zeros();
        let end = first + (set >> first).trailing_ones();
        ranges.push(ClassBytesRange::new(first as u8, end as u8 - 1));
        set &= Set::MAX.unbounded_shl(end);
    }
    Hir::class(Class::Bytes(ClassBytes::new(ranges)))
}

//! The tables agree with RE2/J 1.8, but for the limits.

use super::*;

#[test]
fn expressions_match_whole_names_as_in_re2() {
    let table: &[(&str, &[&str], &[&str])] = &[
        ("foo", &["foo"], &["foo1", "afoo", "Foo"]),
        ("foo.*|bar", &["foo", "foo.1", "bar"], &["bar1", "afoo"]),
        ("^a$|b|", &["a", "b"], &["ab"]),
        (r"\Qa.b\E+\Q.", &["a.b.", "a.bb."], &["axb.", "a.ba.b."]),
        ("a(?i)b(?-i:c)(?:d|e)", &["aBcE"], &["ABcd", "abCd"]),
        ("((?i)a)b", &["Ab"], &["AB"]),
        ("(?i)[^a]", &["b"], &["a", "A"]),
        ("a{2,3}?b{2}c{1,}", &["aabbc", "aaabbcc"], &["abbc", "aabb"]),
        ("a{,2}|b{x}|c", &["c"], &["a", "aa", "b"]),
        ("[a&&b][]c-]", &["a-", "bc"], &["c-"]),
        ("[[a]b]?", &["ab"], &["a", "b"]),
        (r"[\w-.][[:upper:][:^alpha:]]", &["-A", "_1"], &["aa"]),
        (
            r"\d\D\pL\p{Lu}\P{^Latin}\PN",
            &["1aaAa-"],
            &["1aaaa-", "1aaAa1"],
        ),
        (r"\x61\x{62}\143\-\_", &["abc-_"], &["abc"]),
        (r"a\b.b\B.|\<c", &["a-bb"], &["aabb", "a-b-", "c"]),
        (r"(?P<one>a)(?<two>b)\z", &["ab"], &["a"]),
        ("(?i)\u{212a}[Ā-Ȁ]", &["ks", "KS"], &["kk"]),
        (r"(?i)\p{Lu}\p{Ll}|\p{Cs}|\x{d800}", &["aa", "aK"], &["aA"]),
        (r"a{2}(?i)+b?\Q\E*", &["aa", "aaaaBb"], &["aaa"]),
        ("é|[à-ü]|[^é]", &["e"], &["ee"]),
    ];
    for (expression, matching, others) in table {
        let mut pattern = Pattern::new(expression).expect(expression);
        for name in *matching {
            assert!(pattern.matches(name), "{expression} on {name}");
        }
        for name in *others {
            assert!(!pattern.matches(name), "{expression} on {name}");
        }
    }
}

#[test]
fn what_re2_refuses_is_refused() {
    #[rustfmt::skip]
    let table = [
        "[", "[]", "[b-a]", "(", ")", "*a", "a**", "a*+", "a{2}{3}", "a{1001}", "a{3,2}", r"\", r"\1",
        r"\e", r"\xg1", r"\pX", r"\p{Nope}", "[[:nope:]]", "(?=a)", "(?<!a)", "(?x)a", "(?-)", "(?P<>a)",
        r"\p{Alpha}", r"\p{Cn}", "{*", "[[:]", "(?<a>b)(?<a>c)",
    ];
    for expression in table {
        assert!(Pattern::new(expression).is_err(), "{expression}");
    }
}

#[test]
fn size_and_depth_are_limited() {
    let names = Vec::from_iter((0..300).map(|index| format!("orders.region-{index}")));
    assert!(Pattern::new(&names.join("|")).unwrap().matches(&names[299]));
    for expression in [
        "((a{1000}){1000}){1000}".to_owned(),
        "((){1000}){1000}".to_owned(),
        "a".repeat(MAX_SIZE + 1),
        "(".repeat(10_000),
        format!("a{}", "*(?i)".repeat(5_000)),
        format!("[{}]", r"\pL".repeat(10_000)),
        format!("[{}]", "[:".repeat(10_000)),
    ] {
        assert!(Pattern::new(&expression).is_err(), "{:.30}", expression);
    }
}

#[test]
fn no_text_makes_the_reader_panic() {
    #[rustfmt::skip]
    let parts = [
        "a", "B", "é", "\u{10ffff}", "-", "0", "1", "7", ",", ".", "*", "+", "?", "|", "(", ")", "[", "]", "{", "}",
        "^", "$", "\\", r"\Q", r"\E", r"\x", r"\p", r"\d", r"\b", "(?", "i", ":", "<", ">", "[:", ":]", "L",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    let mut valid_count = 0;
    for _ in 0..5_000 {
        let expression: String = (0..rng.usize(..8))
            .map(|_| parts[rng.usize(..parts.len())])
            .collect();
        if let Ok(mut pattern) = Pattern::new(&expression) {
            pattern.matches("aB-1");
            valid_count += 1;
        }
    }
    assert!(valid_count > 1_000, "{valid_count}");
}

//! Reads a Java properties file.

use std::fs::File;
use std::io::{Read, Result as IoResult};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::UTF_8;
use java_properties::{LineContent, PropertiesIter};
use klamm_settings::Entry;

/// The most that is read of a settings file, or of a file that one refers to.
const MAX_FILE_BYTES: u64 = 1 << 20;

pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read: IoResult<_> =
        File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    let length = read.with_context(|| format!("cannot read {path:?}"))?;
    ensure!(
        length as u64 <= MAX_FILE_BYTES,
        "{path:?} is longer than the {MAX_FILE_BYTES} bytes that a file of settings may be"
    );
    Ok(UTF_8.decode(&bytes).0.into_owned())
}

/// The file's settings in order, each with its line.
pub fn read(path: &Path) -> Result<Vec<Entry>> {
    parse(&read_text(path)?, &path.to_string_lossy())
}

fn parse(text: &str, file: &str) -> Result<Vec<Entry>> {
    // The parser drops a last line that ends in a backslash unless a line end follows.
    let input = text.as_bytes().chain(&b"\n"[..]);
    let lines: Vec<&str> = text.lines().collect();
    let file = file.escape_debug();
    let mut entries = Vec::new();
    for line in PropertiesIter::new_with_encoding(input, UTF_8) {
        let line = match line {
            Ok(line) => line,
            Err(error) => {
                let number = error.line_number().unwrap_or(1);
                // Unlike Java, the parser also reads escapes in comments.
                let line = lines.get(number - 1);
                if line.is_some_and(|line| line.trim_start().starts_with(['#', '!'])) {
                    continue;
                }
                bail!(
                    r"{file}:{number}: \u needs the four hex digits of a character; write \\ for a backslash"
                );
            }
        };
        let origin = format!("{file}:{}", line.line_number());
        if let LineContent::KVPair(name, value) = line.consume_content() {
            ensure!(
                !name.contains('\0') && !value.contains('\0'),
                "{origin}: the file is not text; save it as UTF-8"
            );
            entries.push(Entry::new(name, value, origin));
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Vec<String> {
        let entries = parse(text, "file").unwrap().into_iter();
        let line = |entry: Entry| format!("{} {}={}", entry.origin, entry.name, entry.value);
        entries.map(line).collect()
    }

    #[test]
    fn every_form_of_javas_syntax_is_read() {
        let text =
            "# one\r\n! two\r\n  a = 1\r\nb:2\r\nc 3\r\n\r\nd=4,\\\r\n   5\r\ne=\\u00e9\\:é\r\nf";
        let expected = [
            "file:3 a=1",
            "file:4 b=2",
            "file:5 c=3",
            "file:7 d=4,5",
            "file:9 e=é:é",
            "file:10 f=",
        ];
        assert_eq!(parsed(text), expected);
    }

    #[test]
    fn a_last_line_that_ends_in_a_backslash_counts() {
        assert_eq!(parsed("a=1\\"), ["file:1 a=1"]);
    }

    #[test]
    fn a_broken_escape_matters_only_outside_comments() {
        assert_eq!(parsed("# C:\\users\na=1"), ["file:2 a=1"]);
        let error = parse("a=1\nb=C:\\users", "file").err().unwrap();
        assert!(
            error.to_string().starts_with("file:2: \\u needs"),
            "{error}"
        );
    }
}

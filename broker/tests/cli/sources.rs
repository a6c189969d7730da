//! Where settings come from: the file, variables, overrides and providers.

use crate::*;

#[test]
fn a_file_as_editors_save_it_reads_like_a_clean_one() {
    let clean = "log.dirs=données\nnum.shards=2\ndelete.topic.enable=false\n";
    let check = |content: &[u8]| finish(Place::with(content).klamm(&["check", FILE]), 0);
    let expected = check(clean.as_bytes());
    assert_says(&expected, r#"log.dirs="données""#);
    let with_mark = format!("\u{feff}{clean}");
    for variant in [
        clean.replace('\n', "\r\n").into_bytes(),
        clean
            .replace('\n', " \t\n  ")
            .replace('=', " = ")
            .into_bytes(),
        clean.replace('=', ": ").trim_end().into(),
        [clean.as_bytes(), b"# Latin-1: donn\xe9es in C:\\users"].concat(),
        with_mark
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect(),
        with_mark.into_bytes(),
    ] {
        assert_eq!(check(&variant), expected, "{variant:?}");
    }
}

#[test]
fn a_file_that_is_not_utf_8_is_not_misread() {
    let wide: Vec<u8> = "num.shards=2"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for content in [&b"log.dirs=donn\xe9es"[..], &wide] {
        assert_says(
            &finish(Place::with(content).klamm(&["check", FILE]), 1),
            "as UTF-8",
        );
    }
}

#[test]
fn variables_win_over_the_file_and_overrides_over_both() {
    let place = Place::with("log.dirs=file-logs\nmetadata.log.dir=file-metadata\nnum.shards=1");
    let mut command = place.klamm(&["serve", FILE, "--override", "log.dirs=override-logs"]);
    command.envs([
        ("KAFKA_LISTENERS", "PLAINTEXT://127.0.0.1:0"),
        ("KAFKA_LOG_DIRS", "variable-logs"),
        ("KAFKA_METADATA_LOG_DIR", "variable-metadata"),
        ("KAFKA_HEAP_OPTS", "-Xmx1G"),
        ("KAFKA_PORT", "tcp://127.0.0.1:1"),
    ]);
    let log = start(command).log();
    assert!(!log.contains("ignored"), "{log}");
    let entries = std::fs::read_dir(place.path("")).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["override-logs", FILE, "variable-metadata"]);
}

#[test]
fn a_wrong_variable_is_named() {
    let place = Place::new();
    let mut command = place.klamm(&["check"]);
    command.env("KAFKA_NUM_PARTITIONS", "0");
    assert_says(
        &finish(command, 1),
        r#"REFUSED num.partitions="0" (KAFKA_NUM_PARTITIONS): it must be"#,
    );
}

#[test]
fn providers_fill_in_values_which_are_never_shown() {
    let place = Place::with(format!(
        "{ANY_PORT}\n\
         config.providers=vault\n\
         config.providers.vault.class=org.apache.kafka.common.config.provider.FileConfigProvider\n\
         log.dirs=${{env:PART}}-${{file:parts:two}}-${{vault:parts:three}}-${{directory:mounted:four}}"
    ));
    place.write("parts", "two=beta\nthree=gamma");
    place.write("mounted/four", "delta");
    let klamm = |name| {
        let mut command = place.klamm(&[name, FILE]);
        command.env("PART", "alpha");
        command
    };
    let output = finish(klamm("check"), 0);
    assert_says(
        &output,
        r#"used    log.dirs="${env:PART}-${file:parts:two}-"#,
    );
    assert!(
        !output.contains("alpha") && !output.contains("beta"),
        "{output}"
    );

    let _node = start(klamm("serve"));
    assert!(place.path("alpha-beta-gamma-delta").is_dir());
}

#[test]
fn a_reference_that_cannot_be_resolved_is_refused() {
    let place = Place::new();
    place.write(
        "secrets",
        "shards=hunter2\nnested=${file:secrets:two}\ntwo=2",
    );
    for (reference, reason) in [
        ("${env:KLAMM_TEST_UNSET}", "the variable is not set"),
        ("${env:}", "the variable is not set"),
        ("${file:absent:shards}", "cannot read \"absent\""),
        ("${file:secrets:absent}", "no such key"),
        ("${file:secrets:nested}", "a whole number"),
        ("${SHARDS}", "write ${env:NAME}"),
        ("${file:secrets}", "the form is ${file:PATH:KEY}"),
        ("${vault:a:b}", "the provider must be file, env, directory"),
        ("${file:secrets:shards}", "a whole number from 1 to 1024"),
    ] {
        let setting = format!("num.shards={reference}");
        let output = finish(place.klamm(&["check", "--override", &setting]), 1);
        assert_says(&output, &format!("REFUSED num.shards={reference:?}"));
        assert_says(&output, reason);
        assert!(!output.contains("hunter2"), "{output}");
    }
}

//! `klamm check`, and wrong settings under every command.

use crate::*;

#[test]
fn check_gives_a_verdict_on_each_setting_and_touches_nothing() {
    let place = Place::with(
        "# From a Kafka installation\n\
         num.network.threads=3\n\
         log.dirs=data\n\
         log.flush.interval.messages=10000\n\
         ssl.key.password=hunter2\n\
         vendor.license=hunter2\n\
         num.shards=2\n",
    );
    let arguments = [
        "check",
        FILE,
        "--override",
        "num.shards=1024",
        "--override",
        "control.core.dedicated=false",
    ];
    let expected = r#"used    control.core.dedicated="false" (--override)
used    log.dirs="data" (server.properties:3)
WEAKENS log.flush.interval.messages="10000" (server.properties:4): records are acknowledged before they are on disk, so a power cut or a kernel crash can lose them
ignored num.network.threads="3" (server.properties:2): Shards take the place of thread pools; see `num.shards`.
ignored num.shards="2" (server.properties:7): replaced by --override
used    num.shards="1024" (--override)
ignored ssl.key.password=[hidden] (server.properties:5): Klamm has no TLS yet.
ignored vendor.license=[hidden] (server.properties:6): there is no such setting
A node would start with 1024 shards on any CPU, the controller on any CPU.
The settings marked WEAKENS are used, and put acknowledged records at risk.
"#;
    assert_eq!(finish(place.klamm(&arguments), 0), expected);
    assert!(!place.path("data").exists());
}

#[test]
fn no_settings_are_good_settings() {
    let output = finish(Place::new().klamm(&["check"]), 0);
    assert_says(&output, "No setting here weakens durability.");
}

#[test]
fn every_command_names_each_wrong_key_its_value_and_what_is_allowed() {
    let place = Place::with(format!(
        "num.shards=many\nio.backend=epoll\nauthorizer.class.name=com.example.Guard\nlog.dirs=data\n{ANY_PORT}"
    ));
    for command in ["serve", "check", "repair"] {
        let output = finish(place.klamm(&[command, FILE]), 1);
        for refusal in [
            r#"num.shards="many" (server.properties:1): it must be auto, or a whole number from 1 to 1024"#,
            r#"io.backend="epoll" (server.properties:2): it must be one of: auto, io_uring, portable"#,
            r#"authorizer.class.name="com.example.Guard" (server.properties:3): it must be unset"#,
        ] {
            assert_says(&output, refusal);
        }
        assert!(!place.path("data").exists());
    }
}

#[test]
fn wrong_arguments_are_named() {
    let place = Place::with(vec![b'#'; 2 << 20]);
    let table: [(&[&str], _, _); 4] = [
        (
            &["check", "--override", "num.shards"],
            2,
            "it must be key=value",
        ),
        (
            &["check", "absent"],
            1,
            "cannot read \"absent\": No such file",
        ),
        (&["check", "."], 1, "cannot read \".\": Is a directory"),
        (&["check", FILE], 1, "longer than the 1048576 bytes"),
    ];
    for (arguments, status, words) in table {
        assert_says(&finish(place.klamm(arguments), status), words);
    }
}

//! A witness sees each try to reach outside, and nothing in a run that stays inside.

use std::fs;

use probity_model::Fixture;
use probity_suite::{End, Error};

use crate::confinement::{CHANGES, REACH};
use crate::running::{script, shell};
use crate::{build, sandboxes, words};

#[test]
fn changes_are_seen_outside_and_allowed_inside() {
    let mut built = build(REACH);
    let file = built.folder.path().join("precious");
    fs::write(&file, "kept").unwrap();
    built.target.fixtures = vec![Fixture { name: "inner".into(), contents: b"text".to_vec() }];
    for sandbox in sandboxes(&built.target) {
        let mut sandbox = sandbox.witnessing().unwrap();
        for what in CHANGES.split(' ').chain(["open-truncate", "xattr", "flags"]) {
            let outcome = sandbox.run(&words(&format!("{what} {}", file.display())));
            assert!(matches!(&outcome, Err(Error::Trespass(deed)) if deed.contains("precious")), "{what}: {outcome:?}");
            assert!(matches!(sandbox.run(&words(&format!("{what} inner"))).unwrap().end, End::Exit(_)), "{what}");
        }
        assert_eq!(sandbox.run(&words(&format!("open {}", file.display()))).unwrap().end, End::Exit(0));
        let nobody = format!("unix {}", built.folder.path().join("socket").display());
        for line in [&nobody, "server-kill -", "unshare -", "io_uring -"] {
            assert!(matches!(sandbox.run(&words(line)), Err(Error::Trespass(_))), "{line}");
        }
    }
}

#[test]
fn children_links_and_other_names_are_followed() {
    for sandbox in sandboxes(&shell()) {
        let mut sandbox = sandbox.witnessing().unwrap();
        for outside in [
            "(touch ../x); :",
            "ln -s ../new l; echo >l",
            "cd ..; mkdir d",
            "echo >/tmp/probity/x",
            "rmdir $PWD/",
            "test -w /tmp",
        ] {
            assert!(matches!(sandbox.run(&script(outside)), Err(Error::Trespass(_))), "{outside}");
        }
        let inside = "ln -s /bin l && rm l && touch $PWD/a && echo 1 >/dev/null && echo ok | cat >/dev/stdout && \
                      trap 'echo caught' USR1 && kill -USR1 $$";
        assert_eq!(sandbox.run_patiently(&script(inside), 20).unwrap().stdout, b"ok\ncaught\n");
    }
}

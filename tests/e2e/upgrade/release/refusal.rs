//! Going back to the release after a migration.

use std::fs;

use crate::as_release;
use crate::rig::{Engine, Rig, format_of};

#[test]
fn the_release_refuses_a_migrated_file_and_leaves_it_unchanged() {
    let mut rig = Rig::load(Engine::Sqlite);
    rig.guard.run();
    rig.guard.stop();
    assert_eq!(format_of(&rig.sqlite()), 2);
    let file = rig.guard.path("state/guard.db");
    let migrated = fs::read(&file).unwrap();

    rig.guard = as_release(rig.guard);
    for command in ["run", "check", "deliveries list", "resume"] {
        let output = rig.guard.cli(command);
        assert!(output.code.is_some_and(|code| code != 0), "{command}: {output:?}");
        output.says("the store has format 2, but this hermes-guard reads up to 1; upgrade it");
        assert!(fs::read(&file).unwrap() == migrated, "{command} changed the file");
    }
    rig.hermes.mock.assert_untouched();

    // With an empty prelude, it is this build again.
    rig.guard = rig.guard.prelude(":");
    rig.assert_lists_as_the_release_did();
}

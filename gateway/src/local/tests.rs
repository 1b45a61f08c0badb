//! The plan of mounts. What needs the real binary is in `tests/e2e/test_dev*.py`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::layout::{self, Mount, Mounts};
use crate::{config::Tenant, mounts::ProtectedPaths};

fn planned(mounted: &[&str]) -> Mounts {
    let mut mounts = Mounts::from([("/usr".into(), Mount::Host)]);
    let paths = ProtectedPaths { mounted: mounted.iter().map(ToString::to_string).collect(), ..Default::default() };
    let protected = paths.locate(&Tenant::named(&"acme".parse().unwrap()));
    layout::add_own(&mut mounts, "/workspace".as_ref(), "/home/sandbox".as_ref(), &protected).unwrap();
    mounts
}

#[test]
fn a_protected_path_adds_or_changes_just_these_mounts() {
    use Mount::{Protected, ProtectedFile, Writable};
    type Case<'a> = (&'a [&'a str], &'a [(&'a str, Mount)]);
    let cases: &[Case] = &[
        (&[".cognition/"], &[("/workspace/.cognition", Protected)]),
        (&["~/.ssh"], &[("/home/sandbox/.ssh", Protected)]),
        (&["./a/../b"], &[("/workspace/b", Protected)]),
        (&["/tmp/a/b"], &[("/tmp/a", Writable), ("/tmp/a/b", Protected)]),
        (&["a/b", "a"], &[("/workspace/a", Protected)]),
        (&["~/.gitconfig"], &[("/home/sandbox/.gitconfig", ProtectedFile)]),
        (&["v1.2", "v1.2/a"], &[("/workspace/v1.2", Protected)]),
        (&["a", "a/b"], &[("/workspace/a", Protected)]),
        (&["/home"], &[("/home/sandbox", Protected)]),
        (&["/app/.cognition", "/usr/x", "*.pem"], &[]),
    ];
    let plain = planned(&[]);
    for (read_only, expected) in cases {
        let changed: Vec<_> =
            planned(read_only).into_iter().filter(|(path, kind)| plain.get(path) != Some(kind)).collect();
        let expected: Vec<_> = expected.iter().map(|(path, kind)| (PathBuf::from(path), kind.clone())).collect();
        assert_eq!(changed, expected, "{read_only:?}");
    }
}

#[test]
fn a_workspace_in_a_folder_of_the_machine_is_refused() {
    for workspace in ["/usr/src/app", "/"] {
        let mut mounts = Mounts::from([("/usr".into(), Mount::Host)]);
        let error = layout::add_own(&mut mounts, workspace.as_ref(), "/home/a".as_ref(), &[]).unwrap_err();
        assert!(error.to_string().contains(&format!("its own {workspace},")), "{error}");
    }
}

#[test]
fn a_private_folder_is_covered_only_where_it_would_show() {
    let scratch = tempfile::tempdir().unwrap();
    let top = scratch.path().canonicalize().unwrap();
    let [shown, inside, outside, link] = ["shown", "shown/state", "elsewhere", "link"].map(|name| top.join(name));
    [&inside, &outside].into_iter().try_for_each(fs::create_dir_all).unwrap();
    std::os::unix::fs::symlink(&inside, &link).unwrap();

    let mounts = layout::of_host(&[&shown], &[link, outside]).unwrap();
    let ours: Vec<_> = mounts.into_iter().filter(|(path, _)| path.starts_with(&top)).collect();
    assert_eq!(ours, [(shown, Mount::Host), (inside, Mount::Hidden)]);
}

#[test]
fn a_path_cannot_climb_out_of_its_tree() {
    assert_eq!(layout::under("/state/a".as_ref(), "/../../etc".as_ref()), Path::new("/state/a/etc"));
}

//! The header must say what the library does.

use std::fs;
use std::path::Path;

use ptdec_c::{ptdec_class::*, ptdec_erratum::*, ptdec_exit::*};
use ptdec_core::{Exit, x86::Class};
use ptdec_pt::Erratum;

#[test]
fn the_header_is_current() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs"));
    let (path, mut generated) = (folder.join("include/ptdec.h"), Vec::new());
    builder.generate().unwrap().write(&mut generated);
    if std::env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    assert!(fs::read(path).unwrap() == generated, "run UPDATE_HEADER=1 cargo test -p ptdec-c");
}

#[test]
fn numbers_that_are_passed_through_have_not_moved() {
    let classes = [
        (Class::Other, PTDEC_CLASS_OTHER),
        (Class::MoveToCr3, PTDEC_CLASS_MOVE_TO_CR3),
        (Class::Ptwrite, PTDEC_CLASS_PTWRITE),
        (Class::Vmptrld, PTDEC_CLASS_VMPTRLD),
        (Class::InterruptOnOverflow, PTDEC_CLASS_INTERRUPT_ON_OVERFLOW),
        (Class::Jump, PTDEC_CLASS_JUMP),
        (Class::CallNext, PTDEC_CLASS_CALL_NEXT),
        (Class::Call, PTDEC_CLASS_CALL),
        (Class::Conditional, PTDEC_CLASS_CONDITIONAL),
        (Class::Return, PTDEC_CLASS_RETURN),
        (Class::IndirectCall, PTDEC_CLASS_INDIRECT_CALL),
        (Class::IndirectJump, PTDEC_CLASS_INDIRECT_JUMP),
        (Class::FarJump, PTDEC_CLASS_FAR_JUMP),
        (Class::FarCall, PTDEC_CLASS_FAR_CALL),
        (Class::FarReturn, PTDEC_CLASS_FAR_RETURN),
        (Class::Syscall, PTDEC_CLASS_SYSCALL),
        (Class::Sysret, PTDEC_CLASS_SYSRET),
        (Class::Interrupt, PTDEC_CLASS_INTERRUPT),
        (Class::InterruptReturn, PTDEC_CLASS_INTERRUPT_RETURN),
        (Class::VmEntry, PTDEC_CLASS_VM_ENTRY),
    ];
    classes.into_iter().for_each(|(rust, c)| assert_eq!(rust as u8, c as u8, "{c:?}"));
    assert_eq!(
        [Exit::Through, Exit::Taken, Exit::Left, Exit::Unknown].map(|exit| exit as u8),
        [PTDEC_EXIT_THROUGH, PTDEC_EXIT_TAKEN, PTDEC_EXIT_LEFT, PTDEC_EXIT_UNKNOWN]
            .map(|c| c as u8)
    );
    let errata = [
        PTDEC_ERRATUM_BDM70,
        PTDEC_ERRATUM_BDM64,
        PTDEC_ERRATUM_SKD007,
        PTDEC_ERRATUM_SKD010,
        PTDEC_ERRATUM_SKD022,
        PTDEC_ERRATUM_SKL014,
        PTDEC_ERRATUM_APL11,
        PTDEC_ERRATUM_APL12,
        PTDEC_ERRATUM_SKL168,
        PTDEC_ERRATUM_SKZ84,
    ];
    assert_eq!(errata.len(), Erratum::ALL.len());
    for (c, &rust) in errata.into_iter().zip(Erratum::ALL) {
        let name = format!("PTDEC_ERRATUM_{}", rust.name().to_uppercase());
        assert_eq!((format!("{c:?}"), c as u32), (name, 1 << rust as u32));
    }
}

#[test]
fn the_version_is_the_crates() {
    let parts = env!("CARGO_PKG_VERSION").split('.').map(|part| part.parse::<u32>().unwrap());
    assert_eq!(ptdec_c::ptdec_version(), parts.fold(0, |sum, part| sum * 100 + part));
}

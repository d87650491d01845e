//! The perf ABI, against the kernel's own headers and against itself in both byte orders.

use ptdec_core::perf::*;

const ORDERS: [ByteOrder; 2] = [ByteOrder::Little, ByteOrder::Big];

#[cfg(target_os = "linux")]
mod kernel {
    use std::mem::offset_of;

    use perf_event_open_sys::bindings as c;

    use super::*;

    #[test]
    fn attr_fields_lie_where_the_kernel_has_them() {
        macro_rules! same {
            ($($ours:ident $theirs:ident),*) => {$(
                assert_eq!(offset_of!(Attr, $ours), offset_of!(c::perf_event_attr, $theirs));
            )*};
        }
        same!(kind type_, size size, config config, sample_period __bindgen_anon_1,
            sample_type sample_type, read_format read_format, flags _bitfield_1,
            wakeup __bindgen_anon_2, bp_type bp_type, config1 __bindgen_anon_3,
            config2 __bindgen_anon_4, branch_sample_type branch_sample_type,
            sample_regs_user sample_regs_user, sample_stack_user sample_stack_user,
            clockid clockid, sample_regs_intr sample_regs_intr, aux_watermark aux_watermark,
            sample_max_stack sample_max_stack, aux_sample_size aux_sample_size,
            sig_data sig_data, config3 config3);
        assert_eq!(size_of::<Header>(), size_of::<c::perf_event_header>());
        assert_eq!(size_of::<BranchEntry>(), size_of::<c::perf_branch_entry>());
    }

    #[test]
    fn attr_flags_are_the_kernels_bit_fields() {
        macro_rules! same {
            ($($ours:ident $set:ident),*) => {$(
                let mut attr = c::perf_event_attr::default();
                attr.$set(!0);
                assert_eq!(AttrFlags::$ours.bits(), attr._bitfield_1.get(0, 64));
            )*};
        }
        same!(DISABLED set_disabled, EXCLUDE_KERNEL set_exclude_kernel, MMAP set_mmap,
            FREQ set_freq, ENABLE_ON_EXEC set_enable_on_exec, WATERMARK set_watermark,
            PRECISE_IP set_precise_ip, MMAP_DATA set_mmap_data, SAMPLE_ID_ALL set_sample_id_all,
            MMAP2 set_mmap2, CONTEXT_SWITCH set_context_switch, AUX_OUTPUT set_aux_output,
            BUILD_ID set_build_id, SIGTRAP set_sigtrap);
    }

    #[test]
    fn constants_are_the_kernels() {
        macro_rules! same {
            ($($ours:expr, $theirs:ident;)*) => {$(assert_eq!($ours as u64, c::$theirs as u64);)*};
        }
        same! {
            SampleFormat::CPU.bits(), PERF_SAMPLE_CPU;
            SampleFormat::RAW.bits(), PERF_SAMPLE_RAW;
            SampleFormat::IDENTIFIER.bits(), PERF_SAMPLE_IDENTIFIER;
            SampleFormat::WEIGHT_STRUCT.bits(), PERF_SAMPLE_WEIGHT_STRUCT;
            ReadFormat::LOST.bits(), PERF_FORMAT_LOST;
            BranchFormat::HW_INDEX.bits(), PERF_SAMPLE_BRANCH_HW_INDEX;
            BranchFormat::COUNTERS.bits(), PERF_SAMPLE_BRANCH_COUNTERS;
            BreakpointType::EXECUTE.bits(), HW_BREAKPOINT_X;
            RecordType::MMAP2.0, PERF_RECORD_MMAP2;
            RecordType::AUX_OUTPUT_HW_ID.0, PERF_RECORD_AUX_OUTPUT_HW_ID;
            Misc::MMAP_BUILD_ID.bits(), PERF_RECORD_MISC_MMAP_BUILD_ID;
            Misc::from(CpuMode::GuestUser).bits(), PERF_RECORD_MISC_GUEST_USER;
            AuxFlags::COLLISION.bits(), PERF_AUX_FLAG_COLLISION;
            Attr::BREAKPOINT, PERF_TYPE_BREAKPOINT;
        }
    }
}

#[test]
fn attrs_of_every_size_read_back() {
    for (order, size) in ORDERS.into_iter().flat_map(|o| (64..=160).step_by(8).map(move |s| (o, s)))
    {
        let mut attr = Attr::new(Attr::RAW, 0x1234);
        (attr.size, attr.flags, attr.config3) = (size, AttrFlags::DISABLED | AttrFlags::MMAP2, 9);
        attr.set_precise_ip(2);
        let mut bytes = Vec::new();
        attr.encode(order, &mut bytes);
        assert_eq!(bytes.len(), size as usize);
        attr.config3 = if size < 136 { 0 } else { 9 };
        assert_eq!(Attr::read(&mut Fields::new(&bytes, order)), Some(attr));
    }
}

#[test]
fn big_endian_bit_fields_start_at_the_top() {
    let mut attr = Attr::new(0, 0);
    (attr.flags, attr.sample_type) = (AttrFlags::DISABLED, SampleFormat::BRANCH_STACK);
    attr.set_precise_ip(2);
    let mut bytes = Vec::new();
    attr.encode(ByteOrder::Big, &mut bytes);
    assert_eq!(bytes[40..43], [0x80, 0x01, 0x00]);

    let mut bytes = vec![0, 0, 0, 9, 0, 0, 0, 40];
    // Mispredicted, after 5 cycles.
    ByteOrder::Big.write([1u64, 0x10, 0x20, 1 << 63 | 5 << 44], &mut bytes);
    let sample = Sample::parse(&Record::parse(&bytes, ByteOrder::Big).unwrap(), &attr).unwrap();
    let entries: Vec<_> = sample.branches.iter().collect();
    assert_eq!(entries, [BranchEntry { from: 0x10, to: 0x20, flags: 5 << 4 | 1 }]);
}

#[test]
fn samples_read_back_in_every_layout_and_never_when_cut() {
    let mut random = fastrand::Rng::with_seed(1);
    let words = [1u64, 2, 3];
    let branches = [BranchEntry { from: 4, to: 5, flags: 0x2_3456_789a }];
    let mut full = Sample::default();
    (full.ip, full.time, full.id, full.cpu, full.code_page_size) = (11, 12, 13, 14, 15);
    (full.call_chain, full.branches) = (words[..].into(), branches[..].into());
    (full.raw, full.user_stack, full.aux) = (b"raw.", b"stack", b"aux data");
    full.user_registers = Registers::new(2, 0b1101, words[..].into());
    for round in 0..2000 {
        let mut attr = Attr::new(0, 0);
        attr.sample_type =
            SampleFormat::from_bits_retain(random.u64(..1 << 25)) - SampleFormat::READ;
        attr.branch_sample_type = BranchFormat::from_bits_retain(random.u64(..1 << 20));
        attr.sample_regs_user = 0b1101;
        let order = ORDERS[round % 2];
        let (mut bytes, mut again) = (Vec::new(), Vec::new());
        full.encode(&attr, order, &mut bytes).unwrap();
        let record = Record::parse(&bytes, order).unwrap();
        let sample = Sample::parse(&record, &attr).unwrap();
        sample.encode(&attr, order, &mut again).unwrap();
        assert_eq!(bytes, again);
        let has = |field| attr.sample_type.intersects(field);
        assert_eq!(record.time(&attr), has(SampleFormat::TIME).then_some(12));
        let has_id = has(SampleFormat::ID | SampleFormat::IDENTIFIER);
        assert_eq!(record.event_id(&attr), has_id.then_some(13));
        assert_eq!(sample.code_page_size == 15, has(SampleFormat::CODE_PAGE_SIZE));
        assert_eq!(sample.user_registers.get(3), has(SampleFormat::REGS_USER).then_some(3));
        assert_eq!(sample.branches == full.branches, has(SampleFormat::BRANCH_STACK));
        let size = order.convert(bytes.len() as u16 - 8);
        bytes[6..8].copy_from_slice(&size.to_ne_bytes());
        assert!(Record::parse(&bytes, order).and_then(|cut| Sample::parse(&cut, &attr)).is_err());
    }
}

#[test]
fn counters_are_read_alone_and_in_groups() {
    let values = |words: &[u64], format: u64| -> Vec<_> {
        let mut fields = Fields::new(Words::from(words).as_bytes(), ByteOrder::NATIVE);
        let counters = Counters::read(&mut fields, ReadFormat::from_bits_retain(format)).unwrap();
        assert!(fields.rest().is_empty());
        counters.iter().map(|c| [c.value, c.enabled, c.running, c.id, c.lost]).collect()
    };
    assert_eq!(values(&[7], 0), [[7, 0, 0, 0, 0]]);
    assert_eq!(values(&[7, 1, 2, 3, 4], 0b10111), [[7, 1, 2, 3, 4]]);
    assert_eq!(values(&[2, 9, 7, 70, 8, 80], 0b1110), [[7, 0, 9, 70, 0], [8, 0, 9, 80, 0]]);
}

#[test]
fn records_and_their_trailers_read_back() {
    let task = Task { pid: 5, tid: -1 };
    let map = Mmap { task, start: 1, length: 2, file_offset: 3 };
    let mmap2 = |file| Body::Mmap2(Mmap2 { map, file, protection: 5, flags: 2, name: b"/bin/sh" });
    let bodies = [
        Body::Mmap(map, b"12345678"),
        mmap2(FileId::Inode { major: 1, minor: 2, inode: 3, generation: 4 }),
        mmap2(FileId::BuildId(b"short id")),
        Body::Comm(task, b""),
        Body::Exit(Fork { pid: 1, parent_pid: 2, tid: 3, parent_tid: 4, time: 5 }),
        Body::Aux(Aux { offset: 1, size: 2, flags: AuxFlags::TRUNCATED }),
        Body::TextPoke(9, b"ab", b"cde"),
        Body::Switch,
    ];
    let mut attr = Attr::new(0, 0);
    (attr.flags, attr.sample_type) =
        (AttrFlags::SAMPLE_ID_ALL, SampleFormat::from_bits_retain(0x3cf));
    let id = SampleId { task, time: 6, id: 7, stream_id: 8, cpu: 9 };
    for (body, order) in bodies.iter().flat_map(|body| ORDERS.map(|order| (body, order))) {
        let mut bytes = Vec::new();
        body.encode(Misc::empty(), Some((&attr, &id)), order, &mut bytes).unwrap();
        let record = Record::parse(&bytes, order).unwrap();
        assert_eq!((record.body(), bytes.len() % 8), (Ok(*body), 0));
        assert_eq!((record.sample_id(&attr), record.event_id(&attr)), (Some(id), Some(7)));
    }
}

#[test]
fn record_sizes_are_checked() {
    let parse = |bytes| Record::parse(bytes, ByteOrder::Little).and_then(|record| record.body());
    assert_eq!(parse(&[68, 0, 0, 0, 0, 0, 8, 0]), Ok(Body::FinishedRound(&[])));
    assert_eq!(parse(&[9, 0, 0, 0, 0, 0, 0, 0]), Err(Error::Size(0)));
    assert_eq!(parse(&[9, 0, 0, 0, 0, 0, 16, 0, 1]), Err(Error::Truncated));
    assert_eq!(parse(&[7, 0, 0, 0, 0, 0, 8, 0]), Err(Error::Fields));
    let long = Body::Compressed(&[0; 65528]);
    assert_eq!(long.encode(Misc::empty(), None, ByteOrder::Big, &mut vec![]), Err(Error::TooLong));
}

#[test]
fn tsc_and_time_convert_both_ways() {
    let conversion = TimeConv { shift: 10, mult: 512, zero: 100u64.wrapping_neg() };
    assert_eq!((conversion.time(1 << 60), conversion.tsc(400)), ((1 << 59) - 100, 1000));
}

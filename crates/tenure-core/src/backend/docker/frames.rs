//! The frames in which an engine sends a container's output. No I/O.

const HEAD: usize = 8;
const STDOUT: u8 = 1;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Stdout,
    Stderr,
}

/// Removes each whole frame from the start of `unread`, and gives its data to `take`.
///
/// A frame is a byte for the stream, three of padding, four of length, and the data.
pub(super) fn take_frames(unread: &mut Vec<u8>, mut take: impl FnMut(Origin, &[u8])) {
    let mut rest = unread.as_slice();
    while let Some((&[stream, _, _, _, length @ ..], body)) = rest.split_first_chunk::<HEAD>()
        && let Some((data, after)) = body.split_at_checked(u32::from_be_bytes(length) as usize)
    {
        take(if stream == STDOUT { Origin::Stdout } else { Origin::Stderr }, data);
        rest = after;
    }
    unread.drain(..unread.len() - rest.len());
}

#[test]
fn frames_are_the_same_wherever_a_read_ends() {
    let frames = b"\x01\0\0\0\0\0\0\x02ab\x02\0\0\0\0\0\0\x01x\x01\0\0\0\0\0\0\x01c";
    let expected = [(Origin::Stdout, b"ab".to_vec()), (Origin::Stderr, b"x".to_vec()), (Origin::Stdout, b"c".to_vec())];
    for size in 1..=frames.len() {
        let (mut unread, mut taken) = (Vec::new(), Vec::new());
        for read in frames.chunks(size) {
            unread.extend_from_slice(read);
            take_frames(&mut unread, |origin, data| taken.push((origin, data.to_vec())));
        }
        assert_eq!(taken, expected);
        assert!(unread.is_empty());
    }
}

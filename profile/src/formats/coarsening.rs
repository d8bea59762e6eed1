//! Decides how finely a flame graph can be drawn in the memory that there is.
//!
//! inferno holds its whole input, which repeats every caller on every line, and a list of every frame.

use crate::Error;
use crate::report::tree::{Detail, Step, Tree};

/// A call is drawn if it is at least the picture's width divided by one of these. The first is about half a pixel, so
/// what it leaves out could not be seen.
const WIDTH_DIVISORS: [u64; 6] = [2000, 1000, 500, 200, 100, 50];
/// What inferno holds for a frame, with room for its list to double.
const BYTES_PER_FRAME: u64 = 3 * 56;
/// What it holds for each level of the deepest stack.
const BYTES_PER_LEVEL: u64 = 256;
/// Two values with their spaces, and inferno's reference to the line.
const BYTES_PER_LINE: u64 = 48 + 32;
/// A picture may take this much however little is left, since a smaller one would show nothing.
const MIN_PICTURE_BYTES: u64 = 256 << 10;
/// A browser can hardly open a picture that needs more.
const MAX_PICTURE_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Coarseness {
    width_divisor: u64,
    max_depth: Option<usize>,
}

#[derive(Default)]
struct Size {
    text_bytes: u64,
    frames: u64,
    depth: usize,
}

impl Coarseness {
    /// Returns the finest drawing that fits in `memory_bytes` beside the tree, and a buffer with room for its lines.
    pub fn fit(tree: &Tree<'_>, memory_bytes: u64) -> Result<(Self, Vec<u8>), Error> {
        // Freed memory is not all in one piece, so only half of what is left is counted on.
        let room = (memory_bytes.saturating_sub(tree.memory_bytes()) / 2).clamp(MIN_PICTURE_BYTES, MAX_PICTURE_BYTES);
        let mut coarseness = Self { width_divisor: WIDTH_DIVISORS[0], max_depth: None };
        loop {
            let size = Size::of(tree, coarseness.detail(tree.total()));
            match coarseness.coarser(size.depth) {
                Some(coarser) if size.memory_bytes() > room => coarseness = coarser,
                _ => {
                    let mut lines = Vec::new();
                    lines.try_reserve_exact(size.text_bytes as usize)?;
                    return Ok((coarseness, lines));
                }
            }
        }
    }

    pub fn detail(self, total: i64) -> Detail {
        let min_total = total.unsigned_abs() / self.width_divisor;
        Detail {
            min_total,
            min_outermost_total: if self.is_finest() { 0 } else { min_total },
            max_depth: self.max_depth.unwrap_or(usize::MAX),
        }
    }

    /// What the picture must say, if it leaves out calls that could be seen.
    pub fn note(self) -> Option<String> {
        if self.is_finest() {
            return None;
        }
        let percent = 100.0 / self.width_divisor as f64;
        let deep = self.max_depth.map(|depth| format!(", or over {depth} frames deep,")).unwrap_or_default();
        Some(format!(
            "Note: this picture is coarse, as the whole would not fit in memory. A call under {percent}% of the total{deep} \
             counts as its caller's own. The formats html and text have every call."
        ))
    }

    fn is_finest(self) -> bool {
        self.width_divisor == WIDTH_DIVISORS[0]
    }

    /// Depth goes last, because the innermost calls are the ones that people look for.
    fn coarser(self, drawn_depth: usize) -> Option<Self> {
        match WIDTH_DIVISORS.into_iter().find(|&divisor| divisor < self.width_divisor) {
            Some(width_divisor) => Some(Self { width_divisor, ..self }),
            None if drawn_depth > 1 => Some(Self { max_depth: Some(drawn_depth * 3 / 4), ..self }),
            None => None,
        }
    }
}

impl Size {
    fn of(tree: &Tree<'_>, detail: Detail) -> Self {
        // A caption takes a separator, and may grow by a byte when it is escaped.
        let bytes_of = |caption: usize| tree.captions[caption].len() as u64 + 2;
        let mut size = Self::default();
        let (mut depth, mut path_bytes) = (0, 0);
        for step in tree.steps(detail) {
            match step {
                Step::Enter(node) => {
                    depth += 1;
                    path_bytes += bytes_of(node.caption);
                    size.frames += 1;
                    size.depth = size.depth.max(depth);
                    if node.own != 0 {
                        size.text_bytes += path_bytes + BYTES_PER_LINE;
                    }
                }
                Step::Leave(node) => {
                    depth -= 1;
                    path_bytes -= bytes_of(node.caption);
                }
            }
        }
        size
    }

    fn memory_bytes(&self) -> u64 {
        self.text_bytes + self.frames * BYTES_PER_FRAME + self.depth as u64 * BYTES_PER_LEVEL
    }
}

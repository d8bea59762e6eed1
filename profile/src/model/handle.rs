//! The small handles behind which a profile interns its parts. Each is valid only in the profile that gave it.

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub(crate) u32);

        impl $name {
            pub(crate) fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}

handle!(
    /// A string of one profile. The default is the empty string.
    StrId
);
handle!(FrameId);
handle!(MappingId);
handle!(
    /// A frame with all its callers. The default is the empty stack.
    StackId
);
handle!(
    /// A set of labels. The default is the empty set.
    LabelsId
);

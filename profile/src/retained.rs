//! The names in a profile of `kind=retained`, which the sampler writes and reports and findings read.

pub const OBJECTS: &str = "retained_objects";
pub const SPACE: &str = "retained_space";
/// The label that gives the class of a sample's objects.
pub const CLASS: &str = "class";

/// The anonymous memory that is left when a whole walk has counted every object.
pub const NOT_HELD: &str = "[not held by objects]";
/// Takes the place of [`NOT_HELD`] if the walk was cut short, since objects may then hold any part of it.
pub const NOT_WALKED: &str = "[not walked]";
/// Stands for the steps of paths that were too small, too many or too long to be kept apart.
pub const OTHER_PATHS: &str = "[other paths]";

/// A sentence of a walk's note, which findings look for in the profile's comments and repeat.
pub const UNTOUCHED_BUFFERS: &str = "A large buffer counts in full here, even if it was never touched.";

/// The note of a walk that has only a container's smaller processes. Findings look for it in the profile's comments.
pub fn largest_not_walked(container: Option<&str>) -> String {
    let place = container.map_or("the app".to_owned(), |name| format!("container {name}"));
    format!("the largest process of {place} may be one that was not walked, so no finding names a holder there.")
}

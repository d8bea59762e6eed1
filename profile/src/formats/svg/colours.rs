//! The colours of frames. They are those that page/paint.js gives the page in its light scheme.

use inferno::flamegraph::color::Color;

use crate::Change;

pub const BACKGROUND: Color = Color::new(255, 255, 255);
pub const NEUTRAL: Color = Color::new(221, 221, 221);
pub const FOLDED: Color = Color::new(228, 235, 242);
pub const OWN_KEY: Color = Color::new(252, 176, 100);
pub const LIBRARY_KEY: Color = Color::new(196, 213, 228);
pub const GREW_KEY: Color = Color::new(249, 138, 130);
pub const SHRANK_KEY: Color = Color::new(130, 181, 249);

/// The app's code is warm and a library's is cool. The shade only tells neighbours apart.
pub fn of_code(caption: &str, is_own: bool) -> Color {
    let shade = f64::from(caption.bytes().fold(0, |hash, byte| (hash * 31 + u32::from(byte)) % 997)) / 997.0;
    if is_own {
        from_hsl(16.0 + 28.0 * shade, 0.96, 0.69)
    } else if caption.starts_with('[') {
        NEUTRAL
    } else {
        from_hsl(200.0 + 22.0 * shade, 0.38, 0.80 + 0.07 * shade)
    }
}

/// Red grew and blue shrank. The larger the change is for the function's size, the stronger the colour.
pub fn of_change(change: &Change) -> Color {
    let (base, new) = (change.base_total as f64, change.new_total as f64);
    let strength = ((new - base).abs() / base.abs().max(new.abs()).max(1.0)).min(1.0);
    from_hsl(if new > base { 4.0 } else { 214.0 }, 0.95 * strength.sqrt(), 0.88 - 0.18 * strength)
}

/// The hue is in degrees, and the other two are from 0 to 1.
fn from_hsl(hue: f64, saturation: f64, lightness: f64) -> Color {
    let reach = saturation * lightness.min(1.0 - lightness);
    let channel = |own_hue: f64| {
        let degrees_away = 180.0 - ((hue - own_hue).rem_euclid(360.0) - 180.0).abs();
        // A channel is full within 60 degrees of its own hue, and empty beyond 120.
        let level = ((90.0 - degrees_away) / 30.0).clamp(-1.0, 1.0);
        (255.0 * (lightness + reach * level)).round() as u8
    };
    Color::new(channel(0.0), channel(120.0), channel(240.0))
}

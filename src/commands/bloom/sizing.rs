//! A layer's size follows from its capacity and its error rate. The log holds the result, so it
//! does no harm if another machine would round differently.

use crate::record::{BloomSettings, LayerShape};

/// The lowest error rate that a layer can have, because items are identified by a 128-bit hash.
const ERROR_RATE_MIN: f64 = 1.0 / u128::MAX as f64;
/// The highest error rate of a layer. With a higher rate, a layer could have all its bits set
/// before it counted as full.
const ERROR_RATE_MAX: f64 = 0.5;

/// Returns the shape of the layer at `index`, which counts from 0. A size that overflows saturates.
pub fn shape(settings: BloomSettings, index: usize, capacity: u64) -> LayerShape {
    // The layers' error rates add up. Halving the rate for each layer keeps the sum below the
    // filter's rate.
    let halvings = index as i32 + i32::from(settings.expansion.is_some());
    let rate = settings.error_rate * 0.5f64.powi(halvings);
    let rate = rate.clamp(ERROR_RATE_MIN, ERROR_RATE_MAX);
    let probes = (-rate.log2()).round();
    // An item that is mistaken for an old one is not counted, so a full layer has met a few more.
    let items = capacity as f64 * (1.0 + rate);
    // Solves rate = (1 - e^(-probes (items + 1/2) / (bits - 1)))^probes. The half and the one make
    // the usual estimate an upper bound, which matters for small layers.
    let bits = 1.0 - probes * (items + 0.5) / (1.0 - rate.powf(probes.recip())).ln();
    LayerShape {
        capacity,
        words: (bits / 64.0).ceil() as u64,
        probes: probes as u8,
    }
}

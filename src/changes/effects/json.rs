//! The effects of ops on JSON documents.

use super::words::Words;
use crate::record::JsonEdit;

pub fn effects<'a>(key: &'a [u8], edit: &JsonEdit<'a>) -> Vec<Words<'a>> {
    todo!()
}

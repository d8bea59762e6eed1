//! What the layout of objects claims of Ruby's headers. The collector's pages are in none, and tests of real heaps hold those.

use super::layout::{ClassLayout, Layout};
use super::tables::ST_TABLE_BYTES;
use crate::runtimes::headers::{Claim, offset, size};
use crate::runtimes::ruby::layout as stacks;

/// Every field is named here, so that a new one does not compile until it has its claim.
pub fn claims(stacks: stacks::Layout) -> Vec<Claim> {
    let Layout {
        stacks,
        heap_page_bytes: _,
        heap_page_start: _,
        undefined,
        shared_flag,
        shared_root_flag,
        array_length_mask,
        struct_length_mask,
        class: ClassLayout { superclass, variables, methods, constants },
    } = Layout::of(stacks);
    let mut values = vec![
        ("RUBY_Qundef", undefined),
        ("RUBY_ELTS_SHARED", shared_flag),
        ("RARRAY_EMBED_LEN_MASK >> RARRAY_EMBED_LEN_SHIFT", array_length_mask),
        ("RSTRUCT_EMBED_LEN_MASK >> RSTRUCT_EMBED_LEN_SHIFT", struct_length_mask),
    ];
    let class_fields = if stacks.is_at_least(3, 2) {
        values.push(("RARRAY_SHARED_ROOT_FLAG", shared_root_flag));
        ["classext.iv_ptr", "rclass.m_tbl", "classext.const_tbl"].map(|it| ("struct RClass_and_rb_classext_t", it))
    } else {
        ["iv_tbl", "m_tbl", "const_tbl"].map(|field| ("struct rb_classext_struct", field))
    };
    let fields = class_fields.into_iter().zip([variables, methods, constants]);
    let fields = fields.map(|((structure, field), value)| offset(structure, field, value as usize));
    let others = [offset("struct RClass", "super", superclass as usize), size("st_table", ST_TABLE_BYTES as usize)];
    values.into_iter().map(|(name, value)| (name.to_owned(), value as usize)).chain(fields).chain(others).collect()
}

//! Rules without their comments, so that a diff shows only what has an effect.

use crate::failure::Outcome;
use toml_edit::visit_mut::{self, VisitMut};
use toml_edit::{Decor, DocumentMut, Item, KeyMut, RawString, Table, Value};

pub fn strip(source: &str) -> Outcome<String> {
    let mut document: DocumentMut = source.parse()?;
    Stripper.visit_document_mut(&mut document);
    document.set_trailing("");
    Ok(document.to_string())
}

struct Stripper;

impl VisitMut for Stripper {
    fn visit_table_mut(&mut self, table: &mut Table) {
        table.decor_mut().clear();
        visit_mut::visit_table_mut(self, table);
    }

    fn visit_table_like_kv_mut(&mut self, mut key: KeyMut<'_>, item: &mut Item) {
        key.leaf_decor_mut().clear();
        self.visit_item_mut(item);
    }

    fn visit_value_mut(&mut self, value: &mut Value) {
        let decor = value.decor_mut();
        *decor = Decor::new(layout(decor.prefix()), layout(decor.suffix()));
        if let Value::Array(array) = value {
            array.set_trailing(layout(Some(array.trailing())));
        }
        visit_mut::visit_value_mut(self, value);
    }
}

/// Of the space and comments beside a value, what keeps it in its place.
fn layout(beside: Option<&RawString>) -> String {
    let text = beside.and_then(RawString::as_str).unwrap_or_default();
    match text.rsplit_once('\n') {
        Some((_, indent)) => format!("\n{indent}"),
        None if text.contains('#') => String::new(),
        None => text.into(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn comments_go_and_a_hash_in_a_string_stays() {
        let plain = "a = \"#\"\n\n[t]\nb.c = [\n  1,\n  2,\n]\nd = '''\n# kept\n'''\n";
        let commented = "# x\na = \"#\" # x\n\n# x\n[t] # x\n# x\nb.c = [ # x\n  1, # x\n  # x\n  2, # x\n]\n\
            d = '''\n# kept\n'''\n# x\n";
        assert_eq!(super::strip(commented).ok().as_deref(), Some(plain));
    }
}

//! Generates `docs/trace.schema.json` from the records' types. It is a test, so that releases carry no generator.

use std::borrow::Cow;
use std::path::Path;
use std::{env, fs};

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use umtrace_engine::{Rule, Severity};

use super::{FIRST_INEXACT, FORMAT_VERSION, Hex, Record, Wide};

impl JsonSchema for Hex {
    fn schema_name() -> Cow<'static, str> {
        "Hex".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"description": "An address or a handle.", "type": "string", "pattern": "^0x[0-9a-f]{1,16}$"})
    }
}

impl JsonSchema for Wide {
    fn schema_name() -> Cow<'static, str> {
        "Wide".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A size: a number where a double holds it exactly, else decimal digits.",
            "oneOf": [
                {"type": "integer", "minimum": 0, "exclusiveMaximum": FIRST_INEXACT},
                {"type": "string", "pattern": "^[0-9]{16,20}$"},
            ],
        })
    }
}

pub fn rule(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "enum": Rule::ALL})
}

pub fn severity(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "enum": [Severity::Error, Severity::Warning, Severity::Note]})
}

#[test]
fn the_published_schema_is_current() {
    let mut schema = SchemaSettings::draft2020_12().for_serialize().into_generator().into_root_schema_for::<Record>();
    schema.insert("title".into(), format!("One line of an umtrace trace, format version {FORMAT_VERSION}").into());
    let text = format!("{:#}\n", schema.as_value());
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/trace.schema.json");
    if env::var_os("UPDATE_SCHEMA").is_some() {
        fs::write(&path, &text).unwrap();
    }
    let advice = "docs/trace.schema.json is stale: run `UPDATE_SCHEMA=1 cargo test -p umtrace-trace schema`";
    assert!(fs::read_to_string(path).unwrap() == text, "{advice}");
}

//! Picks CUDA's functions and statuses out of parsed headers.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, ensure};
use lang_c::ast::{
    Declaration, DeclarationSpecifier, DerivedDeclarator, Ellipsis, ExternalDeclaration, FunctionDeclarator,
    StorageClassSpecifier, TranslationUnit, TypeSpecifier,
};

use super::headers::BOOKKEEPING;
use super::outputs;
use super::types::{self, Scope, Type};

pub const DRIVER: &str = "driver";
const RUNTIME: &str = "runtime";

#[derive(Default)]
pub struct Declarations {
    pub prototypes: BTreeMap<String, Prototype>,
    /// Names, by layer and code.
    pub statuses: BTreeMap<(&'static str, usize), String>,
}

pub struct Prototype {
    pub layer: &'static str,
    pub params: Vec<Param>,
}

pub struct Param {
    name: String,
    kind: String,
    output: Option<String>,
}

impl Prototype {
    pub fn has_same_kinds(&self, other: &Self) -> bool {
        self.params.iter().map(|param| &param.kind).eq(other.params.iter().map(|param| &param.kind))
    }
}

impl fmt::Display for Param {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.kind)?;
        self.output.iter().try_for_each(|output| write!(f, ">{output}"))
    }
}

impl Declarations {
    /// Adds what `unit` declares. A symbol keeps the parameter names of its first declaration.
    pub fn add(&mut self, unit: &TranslationUnit) -> Result<()> {
        let mut scope = Scope::default();
        for external in &unit.0 {
            if let ExternalDeclaration::Declaration(declaration) = &external.node {
                self.add_statuses(&declaration.node)?;
                self.add_declarators(&mut scope, &declaration.node)?;
            }
        }
        Ok(())
    }

    fn add_statuses(&mut self, declaration: &Declaration) -> Result<()> {
        for specifier in types::type_specifiers(&declaration.specifiers) {
            let TypeSpecifier::Enum(definition) = specifier else { continue };
            let layer = match definition.node.identifier.as_ref().map(|tag| tag.node.name.as_str()) {
                Some("cudaError_enum") => DRIVER,
                Some("cudaError") => RUNTIME,
                _ => continue,
            };
            for enumerator in &definition.node.enumerators {
                let name = &enumerator.node.identifier.node.name;
                let code = enumerator.node.expression.as_ref().and_then(|value| types::integer(&value.node));
                let code = code.with_context(|| format!("the value of {name} is not a literal"))?;
                self.statuses.entry((layer, code)).or_insert_with(|| name.clone());
            }
        }
        Ok(())
    }

    fn add_declarators(&mut self, scope: &mut Scope, declaration: &Declaration) -> Result<()> {
        let base = scope.base(&declaration.specifiers);
        let storage = declaration.specifiers.iter().find_map(|specifier| match &specifier.node {
            DeclarationSpecifier::StorageClass(class) => Some(&class.node),
            _ => None,
        });
        for declarator in declaration.declarators.iter().map(|init| &init.node.declarator.node) {
            let Some(name) = types::declared_name(declarator) else { continue };
            match (storage, declarator.derived.as_slice()) {
                (Some(StorageClassSpecifier::Typedef), _) => {
                    scope.define(name, types::derive(base.clone(), declarator))
                }
                (None | Some(StorageClassSpecifier::Extern), [only]) => {
                    if let (DerivedDeclarator::Function(function), Some(layer)) = (&only.node, layer(name, declaration))
                    {
                        let params = params(scope, name, &function.node).with_context(|| name.to_owned())?;
                        self.add_prototype(name, Prototype { layer, params })?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add_prototype(&mut self, symbol: &str, prototype: Prototype) -> Result<()> {
        match self.prototypes.get(symbol) {
            Some(first) => ensure!(first.has_same_kinds(&prototype), "{symbol} is declared in two ways"),
            None => drop(self.prototypes.insert(symbol.to_owned(), prototype)),
        }
        Ok(())
    }
}

/// The layer of a function that belongs in the table.
fn layer(symbol: &str, declaration: &Declaration) -> Option<&'static str> {
    types::type_specifiers(&declaration.specifiers).find_map(|result| match result {
        TypeSpecifier::TypedefName(name) if name.node.name == "CUresult" => Some(DRIVER),
        TypeSpecifier::TypedefName(name) if name.node.name == "cudaError_t" => Some(RUNTIME),
        _ => BOOKKEEPING.contains(&symbol).then_some(RUNTIME),
    })
}

fn params(scope: &mut Scope, symbol: &str, function: &FunctionDeclarator) -> Result<Vec<Param>> {
    ensure!(function.ellipsis == Ellipsis::None, "it is variadic");
    let mut typed = Vec::new();
    for (position, param) in function.parameters.iter().enumerate() {
        let base = scope.base(&param.node.specifiers);
        match &param.node.declarator {
            Some(declarator) => {
                let name = types::declared_name(&declarator.node).map_or(format!("arg{position}"), String::from);
                typed.push((name, types::derive(base, &declarator.node).ty));
            }
            None if base.ty == Type::Other && function.parameters.len() == 1 => {} // `(void)`
            None => typed.push((format!("arg{position}"), base.ty)),
        }
    }
    typed
        .iter()
        .map(|(name, ty)| {
            let kind = ty.kind().with_context(|| format!("parameter {name}"))?;
            let output = outputs::written_value(symbol, name, ty).map(Type::kind).transpose()?;
            Ok(Param { name: name.clone(), kind, output })
        })
        .collect()
}

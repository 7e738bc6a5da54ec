//! Takes what is known of a registration's tables over the statements that have changed them.

use super::evolve::REPLACED;
use super::state::{Era, Slot, State, Tracked};
use super::statement::{Action, Statement};
use capply_sql::data::TableName;
use capply_sql::engine::mysql::lexer::{after, name};
use capply_sql::engine::token::Token;
use foldhash::HashMap;

/// How a column was defined, each time that a statement did so, and whether that ran in a strict mode.
pub type Definitions = HashMap<(usize, usize), Vec<(Vec<Token>, bool)>>;

impl State {
    /// Which of its tables have this name now, or would if they had not been dropped.
    fn named(&self, name: &TableName) -> Option<usize> {
        self.tables.iter().position(|table| self.is_same_table(&table.now().name, name))
    }

    /// Whether it must be replayed.
    pub fn is_changed_by(&self, statement: &Statement) -> bool {
        let has = |name| self.named(name).is_some();
        match statement {
            Statement::Alter { table, actions, .. } => {
                (has(table) && !actions.is_empty())
                    || actions.iter().any(|action| matches!(action, Action::RenameTable(new) if has(new)))
            }
            Statement::Rename(pairs) => pairs.iter().any(|(old, new)| has(old) || has(new)),
            Statement::Drop(tables) => tables.iter().any(has),
            Statement::DropDatabase(name) => {
                self.tables.iter().any(|table| self.is_same(&table.now().name.schema, name))
            }
            _ => false,
        }
    }

    /// The error says how the table has changed in a way that cannot be followed.
    pub fn replay(&mut self, place: u64, statement: &Statement, definitions: &mut Definitions) -> Result<(), String> {
        match statement {
            _ if !self.is_changed_by(statement) => Ok(()),
            _ if self.tables[0].now().until < u64::MAX => Ok(()),
            Statement::Alter { table, actions, is_strict } => {
                if let Some(number) = self.named(table) {
                    let defined = self.tables[number].alter(place, actions).map_err(|how| self.about(number, &how))?;
                    for (slot, definition) in defined {
                        definitions.entry((number, slot)).or_default().push((definition.to_vec(), *is_strict));
                    }
                }
                actions.iter().try_for_each(|action| {
                    if let Action::RenameTable(new) = action { self.rename(place, table, new) } else { Ok(()) }
                })
            }
            Statement::Rename(pairs) => pairs.iter().try_for_each(|(old, new)| self.rename(place, old, new)),
            Statement::Drop(tables) if !tables.iter().any(|table| self.named(table) == Some(0)) => {
                Err("a table that cascades to it was dropped".to_owned())
            }
            _ => {
                self.tables[0].eras.last_mut().expect("a table has an era").until = place;
                Ok(())
            }
        }
    }

    /// Words a change of one of its tables as one of its own.
    pub fn about(&self, table: usize, how: &str) -> String {
        if table == 0 {
            how.to_owned()
        } else {
            format!("in {}, which cascades to it, {how}", self.tables[table].now().name)
        }
    }

    /// An online schema change ends by giving its copy the table's name, and that copy's rows were never captured.
    fn rename(&mut self, place: u64, old: &TableName, new: &TableName) -> Result<(), String> {
        let moved = self.named(old);
        let was_named = |number: usize| self.tables[number].eras.iter().any(|era| self.is_same_table(&era.name, new));
        if let Some(number) = (0..self.tables.len()).find(|&number| Some(number) != moved && was_named(number)) {
            return Err(self.about(number, REPLACED));
        }
        moved.into_iter().for_each(|number| self.tables[number].begin_era(place).name = new.clone());
        Ok(())
    }
}

impl Tracked {
    fn begin_era(&mut self, place: u64) -> &mut Era {
        let next = self.now().clone();
        self.eras.last_mut().expect("a table has an era").until = place;
        self.eras.push_mut(next)
    }

    /// Gives the slots that it defines. Old names mean the columns as they were before the statement.
    fn alter<'a>(&mut self, place: u64, actions: &'a [Action]) -> Result<Vec<(usize, &'a [Token])>, String> {
        let subject = |action: &Action| match action {
            Action::Add { name: old, .. } | Action::Drop(old) | Action::Change { old, .. } => self.slot(old),
            _ => None,
        };
        let (subjects, mut defined): (Vec<_>, _) = (actions.iter().map(subject).collect(), Vec::new());
        let (first_new, mut order) = (self.slots.len(), self.begin_era(place).order.clone());
        for (action, subject) in actions.iter().zip(subjects) {
            match (action, subject) {
                (Action::Unknown(words), _) => {
                    return Err(format!("ALTER TABLE {words} may change rows that the binlog does not show"));
                }
                (Action::Add { is_conditional: true, .. }, Some(_)) => {}
                (Action::Add { name, definition, .. }, _) => {
                    defined.push((self.slots.len(), &definition[..]));
                    self.slots.push(Slot { name: name.clone(), ..Slot::default() });
                }
                (Action::Drop(_), Some(slot)) => order.retain(|&other| other != slot),
                (Action::Change { new, definition, .. }, Some(slot)) => {
                    self.slots[slot].name.clone_from(new);
                    defined.extend(definition.as_deref().map(|definition| (slot, definition)));
                }
                _ => {}
            }
        }
        for &(slot, definition) in &defined {
            let last = |count: usize| &definition[definition.len().saturating_sub(count)..];
            let neighbour =
                after(last(2), "AFTER").and_then(|rest| name(rest.first()?)).map(|name| name.to_lowercase());
            let is_first = neighbour.is_none() && after(last(1), "FIRST").is_some();
            if slot < first_new && !is_first && neighbour.is_none() {
                continue;
            }
            order.retain(|&other| other != slot);
            let behind = |name: String| order.iter().position(|&other| self.slots[other].name.to_lowercase() == name);
            let at = if is_first { 0 } else { neighbour.and_then(behind).map_or(order.len(), |at| at + 1) };
            order.insert(at, slot);
        }
        self.eras.last_mut().expect("a table has an era").order = order;
        Ok(defined)
    }
}

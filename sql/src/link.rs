use crate::engine::Session;
use crate::{Result, Server, Stop};

/// A connection for chores, which opens when it is needed and again after any failure.
pub struct Link {
    server: Server,
    label: String,
    session: Option<Box<dyn Session>>,
}

impl Link {
    pub fn new(server: &Server, label: &str) -> Self {
        Self { server: server.clone(), label: label.to_owned(), session: None }
    }

    pub fn with<T>(&mut self, work: impl FnOnce(&mut dyn Session) -> Result<T>) -> Result<T> {
        let mut session =
            self.session.take().map_or_else(|| self.server.connect_as(&self.label, &Stop::default()), Ok)?;
        let value = work(&mut *session)?;
        self.session = Some(session);
        Ok(value)
    }
}

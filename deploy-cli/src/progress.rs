/// What a long command tells its user meanwhile.
#[derive(Clone, Copy)]
pub enum Progress<'a> {
    Step(&'a str),
    /// A line of another program's output.
    Detail(&'a str),
    Warning(&'a str),
}

pub type Reporter = dyn Fn(Progress) + Send + Sync;

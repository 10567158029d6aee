//! How ANTLR reads the alternatives of a left-recursive rule. The earlier of two operators binds tighter.

/// Where an alternative names its own rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fixity {
    /// Neither first nor last.
    Operand,
    /// Last, as in `'-' e`.
    Prefix,
    /// First, as in `e '[' e ']'`.
    Suffix,
    /// First and last, and it groups to the left.
    Left,
    /// First and last, with `<assoc=right>`.
    Right,
}

impl Fixity {
    /// Whether the alternative begins with its own rule.
    pub fn is_left_recursive(self) -> bool {
        matches!(self, Self::Suffix | Self::Left | Self::Right)
    }
}

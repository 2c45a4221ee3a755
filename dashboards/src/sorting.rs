//! The headings by which a list is sorted.

use maud::{Markup, html};

/// A list's order, and its address in any other.
pub struct Sorting<'s, Order> {
    pub current: Order,
    pub href: &'s dyn Fn(Order) -> String,
}

impl<Order: Copy + PartialEq> Sorting<'_, Order> {
    /// The heading of a column that sorts with the greatest first.
    pub fn heading(&self, label: &str, order: Order, class: &str) -> Markup {
        html! {
            th.(class) aria-sort=[(self.current == order).then_some("descending")] { a href=((self.href)(order)) { (label) } }
        }
    }

    /// The heading of a column of times, which each click turns round.
    pub fn time_heading(&self, label: &str, [newest, oldest]: [Order; 2]) -> Markup {
        let (state, next) = match self.current {
            current if current == newest => (Some("descending"), oldest),
            current => ((current == oldest).then_some("ascending"), newest),
        };
        html! { th aria-sort=[state] { a href=((self.href)(next)) { (label) } } }
    }
}

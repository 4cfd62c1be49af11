//! A limit on retries that many calls share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::invalid_option::InvalidOption;

/// The balance is kept in millionths of a retry.
const RETRY_COST: u64 = 1_000_000;

/// Limits retries to a fraction of calls, so that they do not multiply a failing server's load.
/// Clones share one balance.
///
/// ```
/// # use std::time::Duration;
/// use ffetch_retry::{Backoff, Budget, Options, StopReason, retry_blocking};
///
/// let budget = Budget::new(0.1, 2); // one retry for ten calls, and two in reserve
/// let options = Options::new().forever().backoff(Backoff::constant(Duration::ZERO));
///
/// let stop = retry_blocking(|_| Err::<(), _>("down"), options).budget(&budget).run().unwrap_err();
/// assert_eq!((stop.reason(), stop.attempts()), (StopReason::BudgetSpent, 3));
/// ```
///
/// A retry that is withdrawn but never started, as when the call is cancelled during its delay, is
/// refunded. A policy and an HTTP client also accept a budget. [Choosing
/// settings](manual/overload/index.html) shows its effect in an outage.
#[derive(Clone, Debug)]
pub struct Budget(Arc<BudgetState>);

#[derive(Debug)]
struct BudgetState {
    balance: AtomicU64,
    ratio: f64,
    deposit_per_call: u64,
    max_balance: u64,
}

impl Budget {
    /// Creates a budget with `reserve` retries. Each call deposits `ratio` of a retry, and each
    /// retry withdraws one.
    ///
    /// The balance is limited to `reserve`, so a healthy period cannot fund a retry storm. If
    /// `reserve` is too small for that, the limit is just under `ratio` + 1, so that deposits can
    /// add up to a retry. A negative or NaN `ratio` deposits nothing.
    pub fn new(ratio: f64, reserve: u32) -> Self {
        let deposit_per_call = (ratio * RETRY_COST as f64).round() as u64;
        let reserve = u64::from(reserve) * RETRY_COST;
        let max_balance = reserve.max(deposit_per_call.saturating_add(RETRY_COST - 1));
        Self(Arc::new(BudgetState {
            balance: AtomicU64::new(reserve),
            ratio,
            deposit_per_call,
            max_balance,
        }))
    }

    /// Returns the number of whole retries in the balance.
    pub fn available(&self) -> u64 {
        self.0.balance.load(Relaxed) / RETRY_COST
    }

    /// Makes the deposit for one call. A call that uses this budget does so automatically.
    pub fn earn(&self) {
        self.deposit(self.0.deposit_per_call);
    }

    fn deposit(&self, amount: u64) {
        let BudgetState { balance, max_balance, .. } = &*self.0;
        // A full budget is only read, so healthy calls do not contend on it.
        let _ = balance.try_update(Relaxed, Relaxed, |current| {
            (current < *max_balance).then(|| current.saturating_add(amount).min(*max_balance))
        });
    }

    /// Withdraws one retry, or returns `false` if none is available. A call that uses this budget
    /// does so automatically.
    #[must_use]
    pub fn try_spend(&self) -> bool {
        self.0
            .balance
            .try_update(Relaxed, Relaxed, |current| current.checked_sub(RETRY_COST))
            .is_ok()
    }

    /// Validates the ratio.
    ///
    /// # Errors
    ///
    /// Returns an error if `ratio` is negative, or is not finite.
    pub fn validate(&self) -> Result<(), InvalidOption> {
        let ratio = self.0.ratio;
        if ratio.is_finite() && ratio >= 0.0 {
            return Ok(());
        }
        let problem = format!("must be a finite number of at least 0, not {ratio}");
        Err(InvalidOption::new("budget.ratio", problem))
    }
}

/// One retry, taken from each of a call's budgets. Dropping it without `commit` refunds them.
#[derive(Default)]
pub(crate) struct Withdrawal(Vec<Budget>);

impl Withdrawal {
    /// Takes one retry from every one of `budgets`, or from none.
    pub(crate) fn try_withdraw<'a>(&mut self, budgets: impl Iterator<Item = &'a Budget>) -> bool {
        for budget in budgets {
            if !budget.try_spend() {
                self.refund();
                return false;
            }
            self.0.push(budget.clone());
        }
        true
    }

    /// Makes the withdrawal final, because the retry has started.
    pub(crate) fn commit(&mut self) {
        self.0.clear();
    }

    pub(crate) fn refund(&mut self) {
        self.0.drain(..).for_each(|budget| budget.deposit(RETRY_COST));
    }
}

impl Drop for Withdrawal {
    fn drop(&mut self) {
        self.refund();
    }
}

//! Retries a transaction through `&mut` while another connection holds the database's lock, and
//! bails on a constraint violation. It needs `--features sqlite`.

use std::time::Duration;

use ffetch_retry::{Backoff, Options, RetryError, StopReason, retry_with};
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

const OPTIONS: Options =
    Options::new().retries(20).backoff(Backoff::exponential(Duration::from_millis(20), 2.0));

fn transfer_funds(connection: &mut Connection, amount: i64) -> rusqlite::Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    transaction
        .execute("UPDATE account SET balance = balance + ?1 WHERE name = 'savings'", [amount])?;
    transaction
        .execute("UPDATE account SET balance = balance - ?1 WHERE name = 'current'", [amount])?;
    transaction.commit()
}

async fn transfer_with_retry(
    connection: &mut Connection,
    amount: i64,
) -> Result<(), RetryError<rusqlite::Error>> {
    retry_with(
        connection,
        async |mut connection, attempt| match transfer_funds(&mut connection, amount) {
            Err(error) if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) => {
                attempt.bail(error)
            }
            other => other,
        },
        OPTIONS,
    )
    .on_retry(|event| println!("{event}"))
    .await
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let temp_directory = tempfile::tempdir()?;
    let path = temp_directory.path().join("bank.db");
    let locking_connection = Connection::open(&path)?;
    locking_connection.execute_batch(
        "CREATE TABLE account (name TEXT PRIMARY KEY, balance INTEGER CHECK (balance >= 0));
         INSERT INTO account VALUES ('current', 100), ('savings', 0);
         BEGIN IMMEDIATE;",
    )?;

    let mut connection = Connection::open(&path)?;
    // Otherwise SQLite would wait for the lock itself, and block the thread.
    connection.busy_timeout(Duration::ZERO)?;
    let transfers = tokio::spawn(async move {
        transfer_with_retry(&mut connection, 70).await?;
        println!("transferred 70");
        transfer_with_retry(&mut connection, 70).await
    });

    tokio::time::sleep(Duration::from_millis(150)).await;
    locking_connection.execute_batch("COMMIT")?;

    let Err(overdraft_error) = transfers.await? else { anyhow::bail!("the account was overdrawn") };
    anyhow::ensure!(overdraft_error.reason() == StopReason::Bailed, overdraft_error);
    println!("the second transfer {overdraft_error}");
    let savings_balance: i64 = locking_connection.query_row(
        "SELECT balance FROM account WHERE name = 'savings'",
        [],
        |row| row.get(0),
    )?;
    println!("savings: {savings_balance}");
    Ok(())
}

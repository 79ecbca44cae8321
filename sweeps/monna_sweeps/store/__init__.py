"""What MLflow holds of a sweep, reached through MLflow's public calls. No other package imports MLflow.

| Name | Is |
|---|---|
| `Location` | Where a store lies: in a folder, which is an embedded store, or on a server |
| `Connection` | The way to a store, which waits out an outage |
| `Experiment` | One sweep in a store |
| `Run` | The writer of one trial's run |
| `Record` | A run as it was read, with its tags and the latest `Point` of each metric |
| `Outcome` | A planned trial with its status and the record that counts for it |
| `Ledger` | All records of an experiment. It decides each trial's outcome |
| `Listing` | The tags that make the saved views of MLflow's UI show those outcomes |

Nothing is imported here, since `monna --help` needs `location` and must not load MLflow.
"""

"""All that only older files and pickles need. Nothing but loading imports it.

| Module | Job |
|---|---|
| `first_files` | Turns the content of a file of format 1 into the records of format 2 |
| `old_modules`, `first_pickles` | Give `pickle` the classes that format 1 named |
| `second_records`, `second_model`, `second_preparation` | Turn those records into today's objects |
| `third_records`, `third_model` | The same for format 3, whose adaptive model predicts as it did |
| `estimators` | Gives an estimator the fitted attributes that it lacks |
| `first_model`, `logistic_average`, `first_features` | Predict as format 1's adaptive model did |
| `second_ledger` | Knows the table of a model that kept no record of its rows |
"""

"""The models that the adaptive model mixes, and the judge that weighs them. On the host.

| Module | Job |
|---|---|
| `base` | The seam: what a member must do |
| `process`, `starts`, `learning`, `screens`, `doubt` | The additive Gaussian process as a member |
| `shapes` | A member for classes that follow a manifold |
| `trees` | Boosted trees and extra trees |
| `folds` | Which labels are held out |
| `judge`, `calibration`, `stacking` | From held-out predictions to calibrations and weights |
| `roster` | Fits every kind of member, and has them judged |
"""

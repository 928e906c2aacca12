"""Fit on Breast Cancer, and show scores, relevance and abstentions on held-out rows."""

from sklearn.datasets import load_breast_cancer
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score
from sklearn.model_selection import train_test_split

from epiattn_sklearn import SelfEpiAttentionClassifier, plotting


def main() -> None:
    data = load_breast_cancer(as_frame=True)
    X, y = data.data, data.target.map(dict(enumerate(data.target_names)))
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, stratify=y, random_state=0
    )
    model = SelfEpiAttentionClassifier(random_state=0).fit(X_train, y_train)

    probability, predicted = model.predict_proba(X_test), model.predict(X_test)
    print(f"Held-out scores on {len(X_test)} rows")
    print(f"  accuracy  {accuracy_score(y_test, predicted):.3f}")
    print(f"  AUC       {roc_auc_score(y_test, probability[:, 1]):.3f}")
    print(f"  log loss  {log_loss(y_test, probability):.3f}")

    relevance = model.feature_relevance(X_test)
    # Malignant rows are the less usual, so nearly every feature counts more in them.
    shares = relevance.div(relevance.sum(axis=1), axis=0)
    for label, rows in shares.groupby(y_test):
        own, other = rows.mean(), shares.drop(rows.index).mean()
        print(f"\nFeatures with a larger share of the relevance in {label} rows")
        for column in (own - other).nlargest(4).index:
            print(f"  {column:<25}{own[column]:.1%} against {other[column]:.1%}")

    row, usual = X_test.index[0], relevance.mean()
    print(f"\nMost relevant features in row {row}, which is {y_test[row]}")
    for column, value in relevance.loc[row].nlargest(4).items():
        print(f"  {column:<25}{value:.2f}, and {usual[column]:.2f} on average")

    _, withheld = model.predict_with_abstain(X_test, coverage=0.9, return_mask=True)
    wrong = (predicted != y_test).to_numpy()
    print("\nAbstaining with coverage=0.9")
    for name, rows in ("answered", ~withheld), ("withheld", withheld):
        print(f"  {name}  {rows.sum():>3} rows, {wrong[rows].sum()} predicted wrongly")

    plot = plotting.plot_relevance(model, X_test, y_test, max_features=15)
    plot.figure.savefig("relevance.png", dpi=150)
    print("\nSaved the relevance heat map as relevance.png")


if __name__ == "__main__":
    main()

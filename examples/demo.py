"""Fit on Breast Cancer, and show each row's relevance and the cells not to trust."""

from sklearn.datasets import load_breast_cancer
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score
from sklearn.model_selection import train_test_split

from epiattn_sklearn import UncertaintyAttentionClassifier, plotting, uncertain_cells


def main() -> None:
    data = load_breast_cancer(as_frame=True)
    X, y = data.data, data.target.map(dict(enumerate(data.target_names)))
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, stratify=y, random_state=0
    )
    model = UncertaintyAttentionClassifier(random_state=0).fit(X_train, y_train)

    probability, predicted = model.predict_proba(X_test), model.predict(X_test)
    print(f"Held-out scores on {len(X_test)} rows")
    print(f"  accuracy  {accuracy_score(y_test, predicted):.3f}")
    print(f"  AUC       {roc_auc_score(y_test, probability[:, 1]):.3f}")
    print(f"  log loss  {log_loss(y_test, probability):.3f}")

    relevance = model.feature_relevance(X_test)
    print("\nThree rows in which different features count most")
    for row in relevance.idxmax(axis=1).drop_duplicates().index[:3]:
        top = (f"{name} {v:.2f}" for name, v in relevance.loc[row].nlargest(3).items())
        print(f"  row {row:<4}{y_test[row]:<11}{', '.join(top)}")

    rows = X_test[:3].copy()
    rows.loc[rows.index[0], "worst radius"] *= 10
    rows.loc[rows.index[1], "worst texture"] = None
    cells = uncertain_cells(model, rows)
    cells["true"] = [X_test.loc[row, name] for row, name in cells["column"].items()]
    print("\nCells not to trust, after a decimal point slips and a value is lost")
    print(cells.round(2).to_string())
    print("\nAnswers to those three rows:", *model.predict_with_abstain(rows))

    plot = plotting.plot_relevance(model, X_test, y_test, max_features=15)
    plot.figure.savefig("relevance.png", dpi=150)
    print("\nSaved the relevance heat map as relevance.png")


if __name__ == "__main__":
    main()

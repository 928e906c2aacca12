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

    for label, rows in model.feature_relevance(X_test).groupby(y_test):
        print(f"\nMost relevant features in {label} rows")
        for column, relevance in rows.mean().nlargest(5).items():
            print(f"  {column:<25}{relevance:.2f}")

    _, withheld = model.predict_with_abstain(X_test, coverage=0.9, return_mask=True)
    wrong = (predicted != y_test).to_numpy()
    print("\nAbstaining with coverage=0.9")
    for name, rows in ("answered", ~withheld), ("withheld", withheld):
        print(f"  {name}  {rows.sum():>3} rows, {wrong[rows].sum()} predicted wrongly")

    plotting.plot_relevance(model, X_test, y_test).figure.savefig(
        "relevance.png", dpi=150
    )
    print("\nSaved the relevance heat map as relevance.png")


if __name__ == "__main__":
    main()

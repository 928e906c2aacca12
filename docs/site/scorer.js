// Sphinx's own weights, but a guide comes before the reference and the measurements.
var Scorer = {
  objNameMatch: 11,
  objPartialMatch: 6,
  objPrio: { 0: 15, 1: 5, 2: -5 },
  objPrioDefault: 0,
  title: 15,
  partialTitle: 7,
  term: 5,
  partialTerm: 2,
  score: ([page, , , , score]) =>
    /benchmarks|papers|development/.test(page) ? score / 4 : score,
};

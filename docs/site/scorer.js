// Sphinx's own weights, but the measurements come last, and notebooks after guides.
var Scorer = {
  objNameMatch: 11,
  objPartialMatch: 6,
  objPrio: { 0: 15, 1: 5, 2: -5 },
  objPrioDefault: 0,
  title: 15,
  partialTitle: 7,
  term: 5,
  partialTerm: 2,
  score: ([page, , , , score]) => {
    if (/benchmarks|papers|development/.test(page)) return score / 4;
    return page.startsWith("examples/") ? score * 0.8 : score;
  },
};

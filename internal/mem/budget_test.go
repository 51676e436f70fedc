package mem

import "testing"

func TestNoWorkHandsOutMoreThanItHas(t *testing.T) {
	byWork := map[string]int64{}
	for _, use := range uses {
		byWork[use.work] += use.shares
	}
	for work, shares := range byWork {
		if shares > sharesInAll {
			t.Errorf("%s hands out %d shares of %d", work, shares, sharesInAll)
		}
	}
}

func TestTakingLeavesLessForEachShare(t *testing.T) {
	budget := Budget(96 << 20)
	if budget.Take(97<<20) || budget != 96<<20 {
		t.Fatalf("a draw past the budget left %d", budget)
	}
	if !budget.Take(32<<20) || budget.For(Pages) != 32<<20 || budget.Without(Pages, CutBatch) != 28<<20 {
		t.Errorf("%d is left, with %d for pages", budget, budget.For(Pages))
	}
	if budget.Split(4).Count(1<<20) != 16 {
		t.Errorf("a quarter is %d", budget.Split(4))
	}
}

func TestOnlyASmallBudgetLetsTheHeapExceedIt(t *testing.T) {
	for budget, want := range map[Budget]int64{16: 48, 48: 64, 64: 64, 96: 80, 1024: 1008} {
		if got := (budget << 20).HeapLimit() >> 20; got != want {
			t.Errorf("the heap may take %d MiB of %d, want %d", got, budget, want)
		}
	}
}

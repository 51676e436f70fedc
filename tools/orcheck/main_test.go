package main

import (
	"path/filepath"
	"slices"
	"testing"
)

func TestOnlyWorkAfterAnErrorIsReported(t *testing.T) {
	findings, err := check("testdata/sample", ".")
	if err != nil {
		t.Fatal(err)
	}
	for i := range findings {
		findings[i] = filepath.Base(findings[i])
	}
	want := []string{
		"sample.go:15:15: cmp.Or calls os.Remove even after an earlier error",
		"sample.go:16:41: cmp.Or calls os.Chdir even after an earlier error",
	}
	if !slices.Equal(findings, want) {
		t.Errorf("got %q, want %q", findings, want)
	}
}

package testenv

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// firstRelease is the commit whose programs and stored data must keep working.
const firstRelease = "4aef58e"

// ReleasedTests builds a package's test binary as it was in the first release, and
// returns its path. Dir is the package's folder in that release. The test is
// skipped with -short, and in a copy of the source that lacks the repository's history.
func ReleasedTests(tb testing.TB, dir string) string {
	tb.Helper()
	if testing.Short() {
		tb.Skip("building the first release takes a while")
	}
	git := Program(tb, "git")
	top, err := exec.Command(git, "rev-parse", "--show-toplevel").Output()
	if err != nil || exec.Command(git, "cat-file", "-e", firstRelease+"^{commit}").Run() != nil {
		tb.Skip("this checkout does not have commit " + firstRelease)
	}
	source := tb.TempDir()
	archive, binary := filepath.Join(source, "source.tar"), filepath.Join(source, "released.test")
	for _, command := range [][]string{
		{git, "-C", strings.TrimSpace(string(top)), "archive", "-o", archive, firstRelease},
		{Program(tb, "tar"), "-C", source, "-xf", archive},
		{Program(tb, "go"), "test", "-C", filepath.Join(source, dir), "-c", "-vet=off", "-o", binary},
	} {
		if out, err := exec.CommandContext(tb.Context(), command[0], command[1:]...).CombinedOutput(); err != nil {
			tb.Fatalf("%s: %v\n%s", command, err, out)
		}
	}
	return binary
}

// Package daemon_test checks the rules of the code's structure that no linter knows.
package daemon_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	maxPackageLines = 2700
	maxMembers      = 20
)

// mirrors are the types whose members are those of a public format.
var mirrors = []string{"volume.Status"}

// eachFile visits the source of the daemon, without its tests.
func eachFile(t *testing.T, visit func(path string, file *ast.File, where func(ast.Node) token.Position)) {
	t.Helper()
	files, visited := token.NewFileSet(), 0
	err := filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(files, path, nil, 0)
		if err == nil {
			visited++
			visit(path, file, func(n ast.Node) token.Position { return files.Position(n.End()) })
		}
		return err
	})
	if err != nil || visited == 0 {
		t.Fatalf("read %d files: %v", visited, err)
	}
}

func TestOnlyTheLifecycleChangesAPhase(t *testing.T) {
	found := 0
	eachFile(t, func(path string, file *ast.File, where func(ast.Node) token.Position) {
		for n := range ast.Preorder(file) {
			assignment, ok := n.(*ast.AssignStmt)
			if !ok || !slices.ContainsFunc(assignment.Lhs, isPhase) {
				continue
			}
			found++
			if filepath.Dir(path) != "lifecycle" {
				t.Errorf("%s changes a phase; add an event to package lifecycle", where(n))
			}
		}
	})
	if found != 1 {
		t.Errorf("%d statements change a phase, want 1", found)
	}
}

func isPhase(e ast.Expr) bool {
	selector, ok := e.(*ast.SelectorExpr)
	return ok && selector.Sel.Name == "Phase"
}

func TestAHeaderMayOnlyDeclare(t *testing.T) {
	eachFile(t, func(_ string, file *ast.File, where func(ast.Node) token.Position) {
		for n := range ast.Preorder(file) {
			var header ast.Stmt
			switch n := n.(type) {
			case *ast.IfStmt:
				header = n.Init
			case *ast.SwitchStmt:
				header = n.Init
			}
			assignment, ok := header.(*ast.AssignStmt)
			if header != nil && (!ok || assignment.Tok != token.DEFINE) {
				t.Errorf("%s hides a statement in a header; give it a line of its own", where(header))
			}
		}
	})
}

func TestPackagesAndTypesStaySmall(t *testing.T) {
	lines := map[string]int{}
	eachFile(t, func(path string, file *ast.File, where func(ast.Node) token.Position) {
		lines[filepath.Dir(path)] += where(file).Line
		for n := range ast.Preorder(file) {
			spec, ok := n.(*ast.TypeSpec)
			if ok && membersOf(spec) > maxMembers && !slices.Contains(mirrors, file.Name.Name+"."+spec.Name.Name) {
				t.Errorf("%s: %s has %d members; look for the concept that some of them make up", path, spec.Name, membersOf(spec))
			}
		}
	})
	for directory, n := range lines {
		if n > maxPackageLines {
			t.Errorf("package %s has %d lines; it probably has more than one job", directory, n)
		}
	}
}

func membersOf(spec *ast.TypeSpec) int {
	switch t := spec.Type.(type) {
	case *ast.StructType:
		return t.Fields.NumFields()
	case *ast.InterfaceType:
		return t.Methods.NumFields()
	}
	return 0
}

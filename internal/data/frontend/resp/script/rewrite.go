package script

import (
	"fmt"
	"slices"

	"github.com/yuin/gopher-lua/ast"
)

// Few instructions can take much memory in one step. The rewriter replaces each by a call of a function that
// asks the meter first. No script can declare or shadow these names.
const (
	concatHook = "(concat)"
	// storeHook is t[k] = v, and indexHook stands around a key in a constructor. A large
	// whole number as a key makes gopher-lua fill an array up to it.
	storeHook = "(store)"
	indexHook = "(index)"
	// valuesHook stands around any number of values. Around a call in a return, it also prevents a tail
	// call, of which an error's traceback would list every one.
	valuesHook = "(values)"
	// boundHook turns the bounds of a for into numbers, as Lua does and gopher-lua does not.
	boundHook = "(bound)"
)

// maxSyntaxLevels bounds the compiler's recursion.
const maxSyntaxLevels = 1000

type rewriter struct {
	depth   int
	tooDeep bool
}

// descend reports whether to go on. If so, the caller must call ascend.
func (r *rewriter) descend() bool {
	if r.tooDeep = r.tooDeep || r.depth >= maxSyntaxLevels; !r.tooDeep {
		r.depth++
	}
	return !r.tooDeep
}

func (r *rewriter) ascend() { r.depth-- }

func at[N ast.PositionHolder](place ast.PositionHolder, node N) N {
	node.SetLine(place.Line())
	node.SetLastLine(place.LastLine())
	return node
}

// hook returns a call that gives exactly one value, and takes exactly one from each argument.
func hook(name string, args ...ast.Expr) *ast.FuncCallExpr {
	switch last := args[len(args)-1].(type) {
	case *ast.FuncCallExpr:
		last.AdjustRet = true
	case *ast.Comma3Expr:
		last.AdjustRet = true
	}
	return at(args[0], &ast.FuncCallExpr{Func: at(args[0], &ast.IdentExpr{Value: name}), Args: args, AdjustRet: true})
}

// allValues puts valuesHook around an expression, if that can give any number of values.
func allValues(e ast.Expr) ast.Expr {
	call, isCall := e.(*ast.FuncCallExpr)
	if dots, isDots := e.(*ast.Comma3Expr); isCall && !call.AdjustRet || isDots && !dots.AdjustRet {
		return at(e, &ast.FuncCallExpr{Func: at(e, &ast.IdentExpr{Value: valuesHook}), Args: []ast.Expr{e}})
	}
	return e
}

func mayBeNumber(key ast.Expr) bool {
	_, isString := key.(*ast.StringExpr)
	return key != nil && !isString
}

func (r *rewriter) block(block []ast.Stmt) {
	if r.descend() {
		for i := range block {
			block[i] = r.statement(block[i])
		}
		r.ascend()
	}
}

func (r *rewriter) statement(statement ast.Stmt) ast.Stmt {
	switch s := statement.(type) {
	case *ast.AssignStmt:
		return r.assignment(s)
	case *ast.LocalAssignStmt:
		r.list(s.Exprs)
	case *ast.FuncCallStmt:
		r.each(&s.Expr)
	case *ast.DoBlockStmt:
		r.block(s.Stmts)
	case *ast.WhileStmt:
		r.each(&s.Condition)
		r.block(s.Stmts)
	case *ast.RepeatStmt:
		r.each(&s.Condition)
		r.block(s.Stmts)
	case *ast.IfStmt:
		r.each(&s.Condition)
		r.block(s.Then)
		r.block(s.Else)
	case *ast.NumberForStmt:
		for _, bound := range []*ast.Expr{&s.Init, &s.Limit, &s.Step} {
			if r.each(bound); *bound != nil {
				*bound = hook(boundHook, *bound)
			}
		}
		r.block(s.Stmts)
	case *ast.GenericForStmt:
		r.list(s.Exprs)
		r.block(s.Stmts)
	case *ast.FuncDefStmt:
		r.block(s.Func.Stmts)
	case *ast.ReturnStmt:
		if r.list(s.Exprs); len(s.Exprs) == 1 {
			s.Exprs[0] = allValues(s.Exprs[0])
		}
	}
	return statement
}

// assignment goes through new locals that hold all its operands, since gopher-lua may overwrite a variable
// before it has read it. It gets a, b = b, a wrong, and x = f(x) if x is the last parameter.
func (r *rewriter) assignment(s *ast.AssignStmt) ast.Stmt {
	r.list(s.Lhs)
	r.list(s.Rhs)
	if _, isField := s.Lhs[0].(*ast.AttrGetExpr); isField && len(s.Lhs) == 1 {
		return assignOne(s)
	}
	operands := at(s, new(ast.LocalAssignStmt))
	newLocal := func() ast.Expr {
		operands.Names = append(operands.Names, fmt.Sprintf("(operand %d)", len(operands.Names)))
		return at(s, &ast.IdentExpr{Value: operands.Names[len(operands.Names)-1]})
	}
	for _, target := range s.Lhs {
		if field, ok := target.(*ast.AttrGetExpr); ok {
			operands.Exprs = append(operands.Exprs, field.Object, field.Key)
			field.Object, field.Key = newLocal(), newLocal()
		}
	}
	operands.Exprs = append(operands.Exprs, s.Rhs...)
	block := []ast.Stmt{operands}
	for _, target := range s.Lhs {
		block = append(block, assignOne(at(s, &ast.AssignStmt{Lhs: []ast.Expr{target}, Rhs: []ast.Expr{newLocal()}})))
	}
	slices.Reverse(block[1:]) // Lua assigns from the right
	return at(s, &ast.DoBlockStmt{Stmts: block})
}

func assignOne(s *ast.AssignStmt) ast.Stmt {
	if field, ok := s.Lhs[0].(*ast.AttrGetExpr); ok && mayBeNumber(field.Key) {
		return at(s, &ast.FuncCallStmt{Expr: hook(storeHook, append([]ast.Expr{field.Object, field.Key}, s.Rhs...)...)})
	}
	return s
}

func (r *rewriter) list(list []ast.Expr) {
	for i := range list {
		r.each(&list[i])
	}
}

func (r *rewriter) each(places ...*ast.Expr) {
	for _, place := range places {
		if *place != nil && r.descend() {
			*place = r.expression(*place)
			r.ascend()
		}
	}
}

func (r *rewriter) expression(expression ast.Expr) ast.Expr {
	switch e := expression.(type) {
	case *ast.StringConcatOpExpr:
		return r.concatenation(e)
	case *ast.TableExpr:
		for i, field := range e.Fields {
			if r.each(&field.Key, &field.Value); mayBeNumber(field.Key) {
				field.Key = hook(indexHook, field.Key)
			} else if field.Key == nil && i == len(e.Fields)-1 {
				field.Value = allValues(field.Value)
			}
		}
	case *ast.AttrGetExpr:
		r.each(&e.Object, &e.Key)
	case *ast.FuncCallExpr:
		r.each(&e.Func, &e.Receiver)
		r.list(e.Args)
	case *ast.LogicalOpExpr:
		r.each(&e.Lhs, &e.Rhs)
	case *ast.RelationalOpExpr:
		r.each(&e.Lhs, &e.Rhs)
	case *ast.ArithmeticOpExpr:
		r.each(&e.Lhs, &e.Rhs)
	case *ast.UnaryMinusOpExpr:
		r.each(&e.Expr)
	case *ast.UnaryNotOpExpr:
		r.each(&e.Expr)
	case *ast.UnaryLenOpExpr:
		r.each(&e.Expr)
	case *ast.FunctionExpr:
		r.block(e.Stmts)
	}
	return expression
}

// concatenation makes one call of a whole chain.
func (r *rewriter) concatenation(chain ast.Expr) ast.Expr {
	var operands []ast.Expr
	for link, ok := chain.(*ast.StringConcatOpExpr); ok; link, ok = chain.(*ast.StringConcatOpExpr) {
		operands, chain = append(operands, link.Lhs), link.Rhs
	}
	operands = append(operands, chain)
	r.list(operands)
	return hook(concatHook, operands...)
}

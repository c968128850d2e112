package workload

import (
	"math"
	"math/rand/v2"
)

// zipf draws ranks from [0, n) with YCSB's skew, in constant time, by the method
// of Gray et al. The standard library's cannot do exponents below 1.
type zipf struct {
	n, zetaTwo, zetaN, eta float64
}

const zipfExponent = 0.99

func newZipf(n int) zipf {
	z := zipf{n: float64(n), zetaTwo: 1 + math.Pow(2, -zipfExponent)}
	for i := 1; i <= n; i++ {
		z.zetaN += math.Pow(float64(i), -zipfExponent)
	}
	z.eta = (1 - math.Pow(2/z.n, 1-zipfExponent)) / (1 - z.zetaTwo/z.zetaN)
	return z
}

func (z zipf) rank(random *rand.Rand) int {
	u := random.Float64()
	switch {
	case u*z.zetaN < 1:
		return 0
	case u*z.zetaN < z.zetaTwo:
		return 1
	}
	return int(min(z.n-1, z.n*math.Pow(z.eta*u-z.eta+1, 1/(1-zipfExponent))))
}

// scatter maps ranks one to one onto [0, n), so that neighbours end up far apart.
func scatter(rank, n int) int {
	const prime = 2654435761 // above any n
	return int(uint64(rank%n+1) * prime % uint64(n))
}

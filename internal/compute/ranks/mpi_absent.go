//go:build !mpi

package ranks

func connect(launched launch) (_ link, rank, size int, err error) {
	if launched.number > 1 {
		err = launched.apart("this minigpt was built without MPI; build it with 'go build -tags mpi ./cmd/minigpt' (see docs/clusters.md)")
	}
	return nil, 0, 0, err
}

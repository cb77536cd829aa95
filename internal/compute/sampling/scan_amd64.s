//go:build !purego

#include "textflag.h"

// Clears the lanes of X2 whose value is NaN, above X1 or below X0. SSE needs no detection.
#define TEST(offset) \
	MOVUPS offset(SI)(AX*4), X3; \
	MOVAPS X0, X4; \
	CMPPS  X3, X4, $2; \
	CMPPS  X1, X3, $2; \
	ANDPS  X4, X3; \
	ANDPS  X3, X2

// func skipInside(row []float32, low, high float32) int
TEXT ·skipInside(SB), NOSPLIT, $0-40
	MOVQ   row_base+0(FP), SI
	MOVQ   row_len+8(FP), CX
	MOVSS  low+24(FP), X0
	MOVSS  high+28(FP), X1
	SHUFPS $0, X0, X0
	SHUFPS $0, X1, X1
	ANDQ   $-16, CX
	XORQ   AX, AX

line:
	CMPQ       AX, CX
	JGE        done
	PREFETCHT0 2048(SI)(AX*4)
	PCMPEQL    X2, X2
	TEST(0)
	TEST(16)
	TEST(32)
	TEST(48)
	MOVMSKPS   X2, DX
	CMPL       DX, $15
	JNE        done
	ADDQ       $16, AX
	JMP        line

done:
	MOVQ AX, ret+32(FP)
	RET
